-- lua-resty-cookie's API: reads the request's cookies, and adds `Set-Cookie` headers.
local Jar = { _VERSION = "0.01" }
Jar.__index = Jar

local NO_COOKIE = "no cookie found in the current request"

function Jar.new()
    return setmetatable({ header = ngx.var.http_cookie }, Jar)
end

-- Of two cookies with one name, the last wins.
function Jar:get_all()
    if not self.header then return nil, NO_COOKIE end
    if not self.cookies then
        self.cookies = {}
        for pair in self.header:gmatch "[^;]+" do
            local name, value = pair:match "^[ \t]*([^=]*)=(.*)$"
            if name then self.cookies[name] = value:match "^[^ \t]*" end
        end
    end
    return self.cookies
end

function Jar:get(name)
    if not self.header then return nil, NO_COOKIE end
    return self:get_all()[name]
end

function Jar:get_cookie_size()
    return self.header and #self.header or 0
end

function Jar.get_cookie_string(cookie)
    if not cookie.key or not cookie.value then return nil, 'missing cookie field "key" or "value"' end
    local max_age, same_site = cookie["max-age"] or cookie.max_age, cookie.samesite
    if same_site and same_site ~= "Strict" and same_site ~= "Lax" and same_site ~= "None" then
        ngx.log(ngx.WARN, "SameSite must be Strict, Lax or None")
        same_site = nil
    end
    local function attribute(prefix, value)
        return value and prefix .. (value == true and "" or value) or ""
    end
    return cookie.key .. "=" .. cookie.value .. attribute("; Expires=", cookie.expires)
        .. attribute("; Max-Age=", max_age) .. attribute("; Domain=", cookie.domain)
        .. attribute("; Path=", cookie.path)
        .. attribute("; Secure", cookie.secure and true) .. attribute("; HttpOnly", cookie.httponly and true)
        .. attribute("; SameSite=", same_site) .. attribute("; ", cookie.extension)
end

function Jar.set(_, cookie)
    local line, problem = Jar.get_cookie_string(cookie)
    if not line then return nil, problem end
    local lines = ngx.header["Set-Cookie"]
    lines = type(lines) == "table" and lines or { lines }
    for _, known in ipairs(lines) do
        if known == line then return true end
    end
    lines[#lines + 1] = line
    ngx.header["Set-Cookie"] = lines
    return true
end

return Jar
