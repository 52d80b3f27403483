-- An `access` handler for a beacon route: turns robots away, and labels and routes the other events.
--
--   [lua]
--   topics = ["orders"]
--   [route.lua]
--   access = { file = "enrich.lua" }
local beacongate = require "beacongate"

if ngx.re.find(ngx.var.http_user_agent or "", "bot|spider|crawler", "i") then return ngx.exit(ngx.HTTP_FORBIDDEN) end

beacongate.set("city", ngx.var.cookie_city)

for _, event in ipairs(beacongate.events()) do
    if event.data.debug then
        event:drop()
    elseif event.data.evt == "purchase" then
        event:set_topic("orders")
        event:set("cents", math.floor((tonumber(event.data.price) or 0) * 100 + 0.5))
    end
end
