-- The `access` handler of /1.gif: names the visitor, and has the internal route write the line.
local LIFETIME = 400 * 86400

local uid = ngx.var.cookie_uid
if not (uid and #uid == 32 and not uid:find "%X") then uid = ngx.var.request_id end

local logged = ngx.location.capture("/log", { args = "uid=" .. uid .. "&" .. (ngx.var.args or "") })
if logged.status ~= ngx.HTTP_OK then return ngx.exit(ngx.HTTP_SERVICE_UNAVAILABLE) end

ngx.header["Set-Cookie"] = ("uid=%s; Max-Age=%d; Path=/; SameSite=Lax"):format(uid, LIFETIME)
