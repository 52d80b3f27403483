-- lua-resty-core's `ngx.resp`.
local current = require "gateway.current"
local headers = require "gateway.ngx.headers"

return {
    add_header = function(name, value)
        if value == nil then current.raise "invalid header value" end
        headers.set_in_reply(name, value, true)
    end,
}
