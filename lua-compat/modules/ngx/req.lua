-- lua-resty-core's `ngx.req`.
local current = require "gateway.current"
local headers = require "gateway.ngx.headers"

return {
    add_header = function(name, value)
        if value == nil then current.raise "bad 'value' argument: string or table expected, got nil" end
        if type(value) == "table" and #value == 0 then
            current.raise "bad 'value' argument: non-empty table expected"
        end
        headers.set_in_request(name, value, true)
    end,
}
