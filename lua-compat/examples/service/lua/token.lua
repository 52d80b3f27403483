-- The login token: in base64url, a big-endian 64-bit user id and the first 16 bytes of its HMAC-SHA1.
local base64 = require "ngx.base64"
local ffi = require "ffi"

local ID_BYTES, SIGNATURE_BYTES, TOKEN_LENGTH = 8, 16, 32

local token = {}

-- The id in decimal, or nil if the token is absent, malformed or forged.
function token.user_id(text, key)
    local bytes = text and #text == TOKEN_LENGTH and base64.decode_base64url(text)
    if not bytes then return nil end
    local signature = ngx.hmac_sha1(key, bytes:sub(1, ID_BYTES)):sub(1, SIGNATURE_BYTES)
    if bytes:sub(ID_BYTES + 1) ~= signature then return nil end

    -- A Lua number is exact only up to 2^53.
    local id = ffi.new "uint64_t"
    for index = 1, ID_BYTES do id = id * 256 + bytes:byte(index) end
    return (tostring(id):gsub("ULL$", ""))
end

return token
