-- The visitor and session cookies.
local ffi = require "ffi"

ffi.cdef [[
int RAND_bytes(unsigned char *buffer, int count);
unsigned char *ngx_hex_dump(unsigned char *to, const unsigned char *from, size_t count);
]]

local VISITOR_LIFETIME, SESSION_TIMEOUT = 400 * 86400, 30 * 60
local ID_BYTES = 16

local bytes, digits = ffi.new("unsigned char[?]", ID_BYTES), ffi.new("unsigned char[?]", 2 * ID_BYTES)

local function kept_or_new(id)
    if id and #id == 2 * ID_BYTES and not id:find "%X" then return id end
    assert(ffi.C.RAND_bytes(bytes, ID_BYTES) == 1, "no random bytes")
    ffi.C.ngx_hex_dump(digits, bytes, ID_BYTES)
    return ffi.string(digits, 2 * ID_BYTES)
end

-- By the calendar, because a day on which the clocks change is not 24 hours long.
local function seconds_to_midnight(now)
    local today = os.date("*t", now)
    return os.time { year = today.year, month = today.month, day = today.day + 1, hour = 0 } - now
end

local function cookie(name, value, seconds)
    return ("%s=%s; Max-Age=%d; Path=/; SameSite=Lax"):format(name, value, seconds)
end

local identity = {}

-- The visitor's id and the session's. One that is absent or malformed is made anew.
function identity.read()
    return kept_or_new(ngx.var.cookie_uuid), kept_or_new(ngx.var.cookie_ssid)
end

-- The session slides with each beacon, but never past local midnight.
function identity.renew(visitor, session)
    ngx.header["Set-Cookie"] = {
        cookie("uuid", visitor, VISITOR_LIFETIME),
        cookie("ssid", session, math.min(SESSION_TIMEOUT, seconds_to_midnight(ngx.time()))),
    }
end

return identity
