-- A beacon service as it is usually written for OpenResty. The path chooses how its lines leave.
local cjson = require "cjson.safe"
local cookies = require "resty.cookie"
local logger = require "resty.logger.socket"
local producer = require "resty.kafka.producer"
local zlib = require "zlib"

local GIF = ngx.decode_base64("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")

local legacy = {}
local senders = {}

local function frame(line)
    local message = "<134>Jan 10 00:00:00 training legacy:" .. line
    return #message .. " " .. message
end

function senders.kafka(line)
    assert(producer:new({}, { producer_type = "async" }):send("legacy", ngx.ctx.visitor, line))
end

function senders.logger(line)
    if not logger.initted() then
        assert(logger.init({ path = legacy.socket_path, timeout = 60000, drop_limit = 2 ^ 26, periodic_flush = 1 }))
    end
    assert(logger.log(frame(line)))
end

function senders.socket(line)
    local socket = ngx.socket.tcp()
    socket:settimeout(60000)
    assert(socket:connect("unix:" .. legacy.socket_path))
    assert(socket:send(frame(line)))
    socket:setkeepalive(60000, 32)
end

local function read_events(args)
    if ngx.req.get_method() ~= "POST" then return { args.d and assert(cjson.decode(args.d)) or {} } end
    ngx.req.read_body()
    local body = ngx.req.get_body_data()
    if body:sub(1, 2) == "\31\139" then body = zlib.inflate()(body) end
    return assert(cjson.decode(body))
end

function legacy.identify()
    local visitor = ngx.var.cookie_uuid
    if not visitor then
        visitor = ngx.md5(ngx.var.request_id .. ngx.now())
        local expires = ngx.cookie_time(ngx.time() + 365 * 86400)
        ngx.header["Set-Cookie"] = { "uuid=" .. visitor .. "; Path=/; Expires=" .. expires }
    end
    local jar = cookies:new()
    ngx.ctx.visitor, ngx.ctx.session = visitor, jar:get("ssid") or ngx.var.request_id
    jar:set({ key = "ssid", value = ngx.ctx.session, path = "/", max_age = 1800 })
end

function legacy.collect()
    local args, headers = ngx.req.get_uri_args(), ngx.req.get_headers()
    local send = senders[ngx.re.match(ngx.var.uri, [[/(\w+)\.gif$]], "jo")[1]]
    for _, event in ipairs(read_events(args)) do
        send(cjson.encode({
            at = ngx.var.time_iso8601,
            received = ngx.now(),
            address = ngx.var.remote_addr,
            forwarded = ngx.var.http_x_forwarded_for,
            host = ngx.var.host,
            agent = headers["user-agent"],
            language = headers.accept_language,
            referer = ngx.var.http_referer,
            from = ngx.unescape_uri(ngx.var.arg_from or ""),
            visitor = ngx.ctx.visitor,
            session = ngx.ctx.session,
            event = event,
        }))
    end
    ngx.header.content_type = "image/gif"
    ngx.header["Cache-Control"] = "no-cache, no-store"
    ngx.header["Access-Control-Allow-Origin"] = headers.origin
    ngx.print(GIF)
end

function legacy.count()
    ngx.shared.hits:incr(ngx.var.host .. " " .. ngx.status, 1, 0)
end

return legacy
