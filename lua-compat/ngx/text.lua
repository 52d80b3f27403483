-- Escapes, hashes and `ngx.log`.
local arity = require "gateway.arity"
local current = require "gateway.current"
local host = require "gateway.host"
local native = require "gateway.native"

local text, type, raise = native.text, type, current.raise

local function as_text(value)
    return type(value) == "string" and value or value and tostring(value) or ""
end

local function digest(kind)
    return function(value)
        native.digest(as_text(value), nil, kind)
        return text(1)
    end
end

local function crc32(value)
    return native.crc32(as_text(value))
end

local api = { md5 = digest(0), md5_bin = digest(1), sha1_bin = digest(2), crc32_short = crc32, crc32_long = crc32 }

function api.hmac_sha1(key, value)
    native.digest(current.string_argument(value, 2, "hmac_sha1"), current.string_argument(key, 1, "hmac_sha1"), 3)
    return text(1)
end

function api.escape_uri(value, kind)
    if kind ~= nil and type(kind) ~= "number" then raise '"type" is not a number' end
    if kind ~= nil and kind ~= 0 and kind ~= 2 then raise('"type" ' .. kind .. " out of range") end
    native.escape_uri(as_text(value), nil, kind == 0 and 1 or 0)
    return text(1)
end

function api.unescape_uri(value)
    native.unescape_uri(as_text(value))
    return text(1)
end

function api.encode_base64(value, no_padding)
    if no_padding ~= nil and type(no_padding) ~= "boolean" then
        raise("bad no_padding: boolean expected, got " .. type(no_padding))
    end
    native.encode_base64(as_text(value), nil, no_padding and 1 or 0)
    return text(1)
end

function api.decode_base64(value)
    if type(value) ~= "string" then raise "string argument only" end
    return native.decode_base64(value) > 0 and text(1) or nil
end

-- Skips what is not a digit, such as the line ends of a mail.
function api.decode_base64mime(value)
    return api.decode_base64(type(value) == "string" and (value:gsub("[^%w+/=]", "")))
end

local SQL_ESCAPES = {
    ["\0"] = "\\0", ["\b"] = "\\b", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t", ["\26"] = "\\Z",
    ["\\"] = "\\\\", ["'"] = "\\'", ['"'] = '\\"',
}

function api.quote_sql_str(value)
    return "'" .. current.string_argument(value, 1, "quote_sql_str"):gsub(".", SQL_ESCAPES) .. "'"
end

local function word(value, position)
    local kind = type(value)
    if value == host.cjson.null then return "null" end
    if kind == "table" and not (debug.getmetatable(value) or {}).__tostring then
        current.bad_argument(position, "log", "expected table to have __tostring metamethod")
    elseif kind == "function" or kind == "thread" or kind == "userdata" or kind == "cdata" then
        current.bad_argument(position, "log", "string, number, boolean, or nil expected, got " .. kind)
    end
    return tostring(value)
end

function api.log(level, ...)
    level = current.number_argument(level, 1, "log")
    if level < 0 or level > 8 then current.bad_argument(1, "log", "bad log level: " .. level) end
    if level > host.log_level then return end
    local _, frame = current.script_frame(true)
    local words = table.pack(...)
    for index = 1, words.n do words[index] = word(words[index], index) end
    local place = frame and ("%s:%d: "):format(frame.short_src:match "[^/]*$", frame.currentline) or ""
    native.log(place .. table.concat(words):sub(1, 4096), nil, level)
end

return {
    api = arity(api, {
        { "hmac_sha1", 2, 2, "expecting 2 arguments, but got %d" },
        { "quote_sql_str", 1, 1, "expecting one argument" },
    }),
}
