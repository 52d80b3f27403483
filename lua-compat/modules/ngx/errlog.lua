-- lua-resty-core's `ngx.errlog`, as on an nginx that does not capture its log.
local current = require "gateway.current"
local host = require "gateway.host"
local native = require "gateway.native"

local NOT_CAPTURED = 'directive "lua_capture_error_log" is not set'

local errlog = {}

function errlog.raw_log(level, message)
    if type(level) ~= "number" then current.raise "bad argument #1 to 'raw_log' (must be a number)" end
    if type(message) ~= "string" then current.raise "bad argument #2 to 'raw_log' (must be a string)" end
    if level < ngx.STDERR or level > ngx.DEBUG then current.raise "bad log level" end
    if level <= host.log_level then native.log(message:sub(1, 4096), nil, level) end
end

function errlog.get_sys_filter_level()
    return host.log_level
end

function errlog.set_filter_level(level)
    return nil, level and NOT_CAPTURED or 'missing "level" argument'
end

function errlog.get_logs()
    return nil, NOT_CAPTURED
end

return errlog
