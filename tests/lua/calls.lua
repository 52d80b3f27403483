-- One harmless call of each function that some phase forbids.

local probe = require "probe"

local calls = {
    "ngx.var.uri", "ngx.ctx", "ngx.status", "ngx.header.x", "ngx.headers_sent", "ngx.is_subrequest", "ngx.arg[1]",
    "ngx.req.get_headers()", "ngx.req.get_uri_args()", "ngx.req.get_method()", "ngx.req.http_version()",
    "ngx.req.start_time()", "ngx.req.is_internal()", "ngx.req.set_header('a', 'b')", "ngx.req.clear_header('a')",
    "ngx.req.set_uri_args('a')", "ngx.req.set_uri('/a')", "ngx.req.set_method(ngx.HTTP_GET)", "ngx.req.read_body()",
    "ngx.req.get_body_data()", "ngx.req.get_post_args()", "ngx.req.discard_body()", "ngx.req.raw_header()",
    "ngx.resp.get_headers()", "ngx.sleep(0.001)", "ngx.location.capture('/plain')", "ngx.socket.tcp()",
    "ngx.socket.udp()", "ngx.thread.spawn(function() end)", "ngx.timer.at(0, function() end)",
    "ngx.timer.pending_count()", "ngx.re.match('a', 'a')",
    "ngx.shared.store:get('a')", "ngx.now()", "ngx.log(ngx.INFO, 'a')", "ngx.worker.pid()", "ngx.get_phase()",
    "ngx.encode_args({})", "ngx.decode_args('a')",
}
local ending = {
    "ngx.say('a')", "ngx.print('a')", "ngx.send_headers()", "ngx.exec('/plain')",
    "ngx.redirect('/plain')", "ngx.req.set_uri('/plain', true)",
}

local function try(list, lines)
    for _, call in ipairs(list) do
        local ok, why = pcall(assert(loadstring("local _ = " .. call)))
        -- In `init`, nginx says this in four ways.
        why = not ok and probe.bare(why):gsub("^no request.*", "no request"):gsub("^request object.*", "no request")
        lines[#lines + 1] = call .. (ok and " works" or " <error> " .. why)
    end
    return lines
end

-- Those that would end the request are tried only where they must fail.
return function(with_ending)
    return table.concat(try(with_ending and ending or {}, try(calls, { ngx.get_phase() })), "\n")
end
