-- Makes instances of `cjson`. The encoder and the decoder are in `src/lua/cjson`.
local core = require("gateway.host").cjson
local current = require "gateway.current"

local encode, decode, type, select = core.encode, core.decode, type, select
local ARRAY, EMPTY_ARRAY = {}, {}

local function switch(value, name, extra)
    if value == true or value == "on" then return true end
    if value == false or value == "off" then return false end
    if value == extra then return value end
    current.bad_argument(1, name, "invalid option '" .. tostring(value) .. "'")
end

local function integer(value, position, name, least, most)
    value = current.number_argument(value, position, name)
    if value < least or value > most then
        current.bad_argument(1, name, ("expected integer between %d and %d"):format(least, most))
    end
    return math.floor(value)
end

-- In the order of the encoder's bits.
local SWITCHES = {
    "converts_sparse", "encode_empty_table_as_object", "encode_escape_forward_slash",
    "encode_skip_unsupported_value_types", "encode_invalid_numbers",
}
local MOST = 2 ^ 31 - 1

-- A safe instance returns nil and the message where the other raises it.
local function new(is_safe)
    local json = {
        _NAME = "cjson", _VERSION = "2.1.0.11", null = core.null,
        empty_array = core.empty_array, array_mt = ARRAY, empty_array_mt = EMPTY_ARRAY,
        new = function() return new(is_safe) end,
    }
    local settings = {
        encode_empty_table_as_object = true, encode_escape_forward_slash = true, encode_keep_buffer = true,
        encode_skip_unsupported_value_types = false, encode_invalid_numbers = false,
        decode_invalid_numbers = true, decode_array_with_array_mt = false,
        encode_number_precision = 14, encode_max_depth = 1000, decode_max_depth = 1000,
    }
    local bits
    local function update()
        bits = settings.encode_invalid_numbers == "null" and 32 or 0
        for index, name in ipairs(SWITCHES) do bits = bits + (settings[name] and 2 ^ (index - 1) or 0) end
    end
    for name, default in pairs(settings) do
        json[name] = function(value, extra)
            if extra ~= nil then current.bad_argument(2, name, "found too many arguments") end
            if value ~= nil and type(default) == "number" then
                settings[name] = integer(value, 1, name, 1, name == "encode_number_precision" and 16 or MOST)
            elseif value ~= nil then
                settings[name] = switch(value, name, name == "encode_invalid_numbers" and "null" or nil)
            end
            update()
            return settings[name]
        end
    end
    settings.converts_sparse, settings.ratio, settings.safe = false, 2, 10
    update()

    function json.encode_sparse_array(converts, ratio, safe)
        local name = "encode_sparse_array"
        if converts ~= nil then settings.converts_sparse = switch(converts, name) end
        settings.ratio = integer(ratio or settings.ratio, 2, name, 0, MOST)
        settings.safe = integer(safe or settings.safe, 3, name, 0, MOST)
        update()
        return settings.converts_sparse, settings.ratio, settings.safe
    end

    local function fail(message)
        if is_safe then return nil, message end
        current.raise(message)
    end

    function json.encode(...)
        if select("#", ...) ~= 1 then current.bad_argument(1, "encode", "expected 1 argument") end
        local text, message = encode((...), ARRAY, EMPTY_ARRAY, bits, settings.encode_number_precision,
            settings.encode_max_depth, settings.ratio, settings.safe)
        if message then return fail(message) end
        return text
    end

    function json.decode(...)
        if select("#", ...) ~= 1 then current.bad_argument(1, "decode", "expected 1 argument") end
        local text = ...
        if type(text) == "number" then text = tostring(text) end
        if type(text) ~= "string" then
            local name = is_safe and "?" or "decode"
            return fail(("bad argument #1 to '%s' (string expected, got %s)"):format(name, type(text)))
        end
        local value, message = decode(text, settings.decode_array_with_array_mt and ARRAY or nil,
            settings.decode_max_depth, settings.decode_invalid_numbers)
        if message then return fail(message) end
        return value
    end

    return json
end

return new
