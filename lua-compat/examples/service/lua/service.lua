-- The handlers of the beacon service: each event of a pixel or a batch becomes one syslog frame.
local cjson = require "cjson"
local events = require "events"
local identity = require "identity"
local syslog = require "syslog"
local token = require "token"

local GIF = ngx.decode_base64 "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAICRAEAOw=="
local MAX_AGENT = 256

local function reply(status, content_type, body)
    ngx.status = status
    ngx.header["Content-Type"] = content_type
    ngx.header["Content-Length"] = #body
    ngx.header["Cache-Control"] = "no-store"
    ngx.print(body)
end

local function refuse(status, reason)
    reply(status, "text/plain", reason .. "\n")
end

-- A header may hold any bytes, and JSON only UTF-8.
local function user_agent()
    local agent = (ngx.var.http_user_agent or ""):sub(1, MAX_AGENT)
    return (agent:gsub("[^ -~]", function(byte) return ("%%%02X"):format(byte:byte()) end))
end

local function accept(texts, status, reason)
    if not texts then return refuse(status, reason) end

    local visitor, session = identity.read()
    local user = token.user_id(ngx.var.cookie_token, ngx.var.token_key)
    local head = ('{"time":%.3f,"uuid":"%s","ssid":"%s","ucid":%s,"ip":"%s","agent":%s,"event":'):format(
        ngx.now(), visitor, session, cjson.encode(user or cjson.null), ngx.var.remote_addr, cjson.encode(user_agent()))
    local records = {}
    for index, text in ipairs(texts) do records[index] = head .. text .. "}" end

    local sent, problem = syslog.send(ngx.var.syslog_socket, "beacon", records)
    if not sent then
        ngx.log(ngx.ERR, "cannot send to syslog: ", problem)
        return refuse(ngx.HTTP_SERVICE_UNAVAILABLE, "try again later")
    end
    identity.renew(visitor, session)
    reply(ngx.HTTP_OK, "image/gif", GIF)
end

return {
    pixel = function() accept(events.of_pixel()) end,
    batch = function() accept(events.of_batch()) end,
}
