-- `ngx.var`
local current = require "gateway.current"
local native = require "gateway.native"

local need, check, REQUEST = current.need, current.check, current.REQUEST
local get_variable, text, lower, type = native.get_variable, native.text, string.lower, type

local var = setmetatable({}, {
    __index = function(_, name)
        need(REQUEST)
        local kind = type(name)
        if kind ~= "string" and kind ~= "number" then current.raise "bad variable name" end
        if check(get_variable(lower(name))) > 0 then return text(1) end
        return nil
    end,
    __newindex = function(_, name, value)
        need(REQUEST)
        if type(name) ~= "string" then current.raise "bad variable name" end
        check(native.set_variable(lower(name), value ~= nil and tostring(value) or nil, value ~= nil and 1 or 0))
    end,
})

return { api = { var = var } }
