-- `ndk.set_var`: the directives of set-misc-nginx-module that take one value, as functions.
local base64 = require "ngx.base64"
local raise = require("gateway.current").raise

local function each_byte(format)
    return function(char) return format:format(char:byte()) end
end

local to_hex, to_percent, to_unicode = each_byte "%02x", each_byte "%%%02X", each_byte "\\u%04x"

local JSON_ESCAPES = {
    ["\b"] = "\\b", ["\f"] = "\\f", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t", ["\\"] = "\\\\", ['"'] = '\\"',
}

local function from_hex(digits)
    return string.char(tonumber(digits, 16))
end

local function encode_hex(text)
    return (text:gsub(".", to_hex))
end

-- Unlike `ngx.unescape_uri`, it drops a `%` that starts no escape, and all of an escape that breaks off.
local function unescape_run(plain, first, second)
    local escaped = first == "" and second or second:find "%x" and from_hex(first .. second) or ""
    return plain:gsub("%+", " ") .. escaped
end

-- Each returns nil for a value that it cannot decode.
local directives = {
    set_escape_uri = function(text) return (text:gsub('[%z\1- "#%%&+/:;<=>?[\\%]^{}\127-\255]', to_percent)) end,
    set_unescape_uri = function(text) return (text:gsub("([^%%]*)%%?(%x?)(.?)", unescape_run)) end,
    set_quote_sql_str = function(text) return (ngx.quote_sql_str(text):gsub("%$", "\\$")) end,
    set_encode_base64 = ngx.encode_base64,
    set_decode_base64 = ngx.decode_base64,
    set_encode_base64url = base64.encode_base64url,
    set_decode_base64url = base64.decode_base64url,
    set_encode_hex = encode_hex,
    set_md5 = ngx.md5,
    set_sha1 = function(text) return encode_hex(ngx.sha1_bin(text)) end,
}

function directives.set_decode_hex(text)
    return #text % 2 == 0 and not text:find "%X" and text:gsub("..", from_hex) or nil
end

function directives.set_quote_json_str(text)
    if text == "" then return "null" end
    return '"' .. text:gsub('[%z\1-\31"\\]', function(char) return JSON_ESCAPES[char] or to_unicode(char) end) .. '"'
end

local functions = {}
for name, directive in pairs(directives) do
    functions[name] = function(value)
        return directive(tostring(value)) or raise("calling directive " .. name .. " failed with code -1")
    end
end

return {
    set_var = setmetatable({}, {
        __index = function(_, name)
            return functions[name] or raise("ndk.set_var." .. tostring(name) .. " is not provided by beacongate")
        end,
        __newindex = function() raise "not allowed" end,
    }),
}
