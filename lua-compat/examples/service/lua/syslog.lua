-- Sends records to a unix stream socket as octet-counted syslog frames: `LENGTH <142>Mmm dd hh:mm:ss HOST TAG:RECORD`.
local LOCAL1_INFO = 142
local TIMEOUT_MS, IDLE_MS, POOL_SIZE = 5000, 120000, 16

local syslog = {}

-- Returns true, or nil and the reason.
function syslog.send(path, tag, records)
    local head = ("<%d>%s %s %s:"):format(LOCAL1_INFO, os.date("%b %e %H:%M:%S", ngx.time()), ngx.var.hostname, tag)
    local frames = {}
    for index, record in ipairs(records) do frames[index] = (#head + #record) .. " " .. head .. record end

    local socket = ngx.socket.tcp()
    socket:settimeout(TIMEOUT_MS)
    local ok, problem = socket:connect("unix:" .. path)
    if ok then ok, problem = socket:send(frames) end
    if not ok then
        -- Half a frame may have gone, so the connection must not be used again.
        socket:close()
        return nil, problem
    end
    socket:setkeepalive(IDLE_MS, POOL_SIZE)
    return true
end

return syslog
