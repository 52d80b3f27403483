-- Subrequests: `ngx.location.capture` and `capture_multi`.
local args = require "gateway.ngx.args"
local current = require "gateway.current"
local headers = require "gateway.ngx.headers"
local native = require "gateway.native"
local req = require "gateway.ngx.req"
local scheduler = require "gateway.scheduler"

local raise, text, number, band, rshift = current.raise, native.text, native.number, bit.band, bit.rshift

local function pack(fields)
    for index, field in ipairs(fields) do
        local size = #field
        fields[index] = string.char(band(size, 255), band(rshift(size, 8), 255), band(rshift(size, 16), 255),
            rshift(size, 24)) .. field
    end
    return table.concat(fields)
end

local function capture(target, options)
    current.need(current.PRODUCING)
    target, options = current.string_argument(target, 1, "capture"), options or {}
    if type(options) ~= "table" then raise("expecting table as the 2nd argument for subrequest 0") end
    if options.body ~= nil and type(options.body) ~= "string" and type(options.body) ~= "number" then
        raise "Bad http request body"
    end
    local method = options.method and req.method_name(options.method) or "GET"
    local fields = { method, args.split_target(target, options.args and args.query(options.args, 2, "capture")) }
    for name, value in pairs(options.vars or {}) do
        if type(name) ~= "string" then raise 'attempt to use a non-string key in the "vars" option table' end
        fields[#fields + 1], fields[#fields + 2] = name, current.string_argument(value, 2, "capture")
    end
    local forwards = not options.body and (options.always_forward_body or method == "POST" or method == "PUT")
    local variables = options.share_all_vars and 2 or options.copy_all_vars and 1 or 0
    local body = options.body and tostring(options.body)
    local operation = current.check(native.capture(pack(fields), body, forwards and 1 or 0, variables))
    scheduler.inherited[number(1)] = options.ctx

    local count = current.check(scheduler.wait(operation))
    local reply = { status = number(1), truncated = number(2) == 1, body = text(1), header = {} }
    for index = 2, count, 2 do args.add(reply.header, headers.capitalise(text(index)), text(index + 1)) end
    return reply, options.ctx
end

local function capture_multi(requests)
    if type(requests) ~= "table" or #requests == 0 then raise "at least one subrequest should be specified" end
    local replies = {}
    for index, request in ipairs(requests) do
        if type(request) ~= "table" then raise("the query argument " .. index .. " is not a table") end
        replies[index] = ngx.thread.spawn(capture, request[1], request[2])
    end
    for index, thread in ipairs(replies) do
        local ok, reply = ngx.thread.wait(thread)
        replies[index] = ok and reply or error(reply, 0)
    end
    return unpack(replies)
end

return {
    api = {
        location = { capture = function(...) return (capture(...)) end, capture_multi = capture_multi },
    },
}
