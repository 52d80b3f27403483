-- lua-resty-core's `ngx.base64`: the alphabet for URLs, without padding.
local SWAPPED = { ["+"] = "-", ["/"] = "_", ["-"] = "+", ["_"] = "/" }

local base64 = {}

function base64.encode_base64url(bytes)
    if type(bytes) ~= "string" then return nil, "must provide a string" end
    return (ngx.encode_base64(bytes, true):gsub("[+/]", SWAPPED))
end

function base64.decode_base64url(digits)
    if type(digits) ~= "string" then return nil, "must provide a string" end
    -- Swapped both ways, so that the other alphabet's digits are invalid.
    local bytes = ngx.decode_base64((digits:gsub("[-_+/]", SWAPPED)))
    if not bytes then return nil, "invalid input" end
    return bytes
end

return base64
