-- How `require` finds what OpenResty ships: built in, under Debian's name for it, or not at all, with advice.
local current = require "gateway.current"
local host = require "gateway.host"

-- Each library's repository on GitHub, and its modules under `resty`.
local LIBRARIES = {
    ["openresty/lua-resty-string"] = "string aes random md5 sha sha1 sha224 sha256 sha384 sha512",
    ["openresty/lua-resty-dns"] = "dns",
    ["openresty/lua-resty-limit-traffic"] = "limit",
    ["openresty/lua-resty-lock"] = "lock",
    ["openresty/lua-resty-lrucache"] = "lrucache",
    ["openresty/lua-resty-memcached"] = "memcached",
    ["openresty/lua-resty-mysql"] = "mysql",
    ["openresty/lua-resty-redis"] = "redis",
    ["openresty/lua-resty-upload"] = "upload",
    ["openresty/lua-resty-websocket"] = "websocket",
    ["cdbattags/lua-resty-jwt"] = "jwt jwt-validators evp",
    ["fffonion/lua-resty-openssl"] = "openssl",
    ["jkeys089/lua-resty-hmac"] = "hmac",
    ["ledgetech/lua-resty-http"] = "http http_connect http_headers",
    ["thibaultcha/lua-resty-jit-uuid"] = "jit-uuid",
}

local function advice(name)
    local module = name:match "^resty%.([^.]+)"
    if not module then return nil end
    local source = "LuaRocks or opm.openresty.org"
    for repository, modules in pairs(LIBRARIES) do
        if (" " .. modules .. " "):find(" " .. module .. " ", 1, true) then
            source = "https://github.com/" .. repository
        end
    end
    return (" it is not built in. Copy it from OpenResty's lualib folder or get it from %s, and add its folder to \z
        lua.package_path."):format(source)
end

for _, name in ipairs { "balancer", "ocsp", "pipe", "ssl", "ssl.clienthello", "ssl.session", "upstream" } do
    package.preload["ngx." .. name] = current.missing("ngx." .. name)
end

-- Before the search, so that the advice is on the first line of its error.
table.insert(package.loaders, 1, function(name)
    if package.preload[name] then return nil end
    -- What resty.core would put in place is there already.
    if (name .. "."):find "^resty%.core%." then return function() return require "resty.core.base" end end
    return advice(name)
end)

table.insert(package.loaders, function(name) return host.fallback[name] end)

-- Debian's packages have `resty.string` as `nginx.string`, and so on.
table.insert(package.loaders, function(name)
    local renamed, count = name:gsub("^resty%.", "nginx.")
    if count == 1 and package.searchpath(renamed, package.path) then return function() return require(renamed) end end
end)

for _, name in ipairs { "clone", "isarray", "isempty", "nkeys" } do
    table[name] = host.fallback["table." .. name]() -- luacheck: ignore 122
    host.fallback["table." .. name] = function() return table[name] end
end
