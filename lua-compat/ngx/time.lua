-- Clocks, dates and `ngx.sleep`. The clock is never cached, so `update_time` has nothing to do.
local arity = require "gateway.arity"
local current = require "gateway.current"
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"

local now, floor, date = native.now, math.floor, os.date

local function formatter(for_cookie)
    return function(seconds)
        if type(seconds) ~= "number" then current.raise "number argument only" end
        current.check(native.http_time(nil, nil, seconds, for_cookie))
        return native.text(1)
    end
end

local api = {
    now = function() return now() end,
    time = function() return floor(now()) end,
    update_time = function() end,
    today = function() return date("%Y-%m-%d", now()) end,
    localtime = function() return date("%Y-%m-%d %H:%M:%S", now()) end,
    utctime = function() return date("!%Y-%m-%d %H:%M:%S", now()) end,
    http_time = formatter(0),
    cookie_time = formatter(1),
}

function api.parse_http_time(text)
    if type(text) ~= "string" then current.raise "string argument only" end
    local seconds = native.parse_http_time(text)
    return seconds == seconds and seconds or nil
end

function api.sleep(seconds)
    seconds = current.number_argument(seconds, 1, "sleep")
    if seconds < 0 then current.raise(('invalid sleep duration "%d"'):format(seconds * 1000)) end
    current.need(current.WAITING)
    scheduler.wait(native.sleep(nil, nil, seconds))
end

return { api = arity(api, { { "sleep", 1, 1, "attempt to pass %d arguments, but accepted 1" } }) }
