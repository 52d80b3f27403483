-- An `access` handler: at most 100 requests a minute from one address, counted across all workers.
--
--   [lua]
--   shared_dicts = { requests = "10MiB" }
--   [route.lua]
--   access = { file = "rate_limit.lua" }
local count = ngx.shared.requests:incr(ngx.var.binary_remote_addr, 1, 0, 60)

-- 503, because on 429 some SDKs delete their batch.
if count and count > 100 then return ngx.exit(ngx.HTTP_SERVICE_UNAVAILABLE) end
