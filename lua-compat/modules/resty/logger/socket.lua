-- lua-resty-logger-socket's API: buffers messages and sends them from a timer. The buffer is the worker's memory,
-- so it is outside the delivery promise; `beacongate.emit` is inside it.
local logger = { _VERSION = "0.03" }

local DEFAULTS = {
    host = "", port = 0, path = "", sock_type = "tcp", flush_limit = 4096, drop_limit = 1048576, timeout = 1000,
    max_retry_times = 3, retry_interval = 100, pool_size = 10, periodic_flush = 0, ssl = false,
    ssl_verify = true, sni_host = "",
}

local settings, is_flushing
local messages, size = {}, 0

local function send(data)
    local is_udp = settings.sock_type == "udp"
    local socket = is_udp and ngx.socket.udp() or ngx.socket.tcp()
    socket:settimeout(settings.timeout)
    local connect = is_udp and socket.setpeername or socket.connect
    local host = settings.host ~= "" and settings.host or "unix:" .. settings.path
    local ok, problem = connect(socket, host, settings.port)
    if ok and settings.ssl then ok, problem = socket:sslhandshake(false, settings.sni_host, settings.ssl_verify) end
    if ok then ok, problem = socket:send(data) end
    if ok and is_udp then socket:close() elseif ok then socket:setkeepalive(0, settings.pool_size) end
    return ok, problem
end

-- What cannot be sent stays at the front of the buffer.
local function send_all()
    local sent, failures = 0, 0
    while size > 0 do
        local data = table.concat(messages)
        messages = { data }
        local ok, problem = send(data)
        if ok then
            table.remove(messages, 1)
            size, sent, failures = size - #data, sent + #data, 0
        elseif failures == settings.max_retry_times then
            return nil, "cannot send to the log server: " .. problem
        else
            failures = failures + 1
            ngx.sleep(ngx.worker.exiting() and 0 or settings.retry_interval / 1000)
        end
    end
    return sent
end

function logger.flush()
    if is_flushing or size == 0 then return 0 end
    is_flushing = true
    local has_run, sent, problem = pcall(send_all)
    is_flushing = false
    if not has_run then error(sent, 0) end
    if problem then ngx.log(ngx.ERR, problem) end
    return sent, problem
end

local is_due, has_timer

local function flush_now()
    is_due = false
    logger.flush()
end

function logger.init(given)
    if type(given) ~= "table" then return nil, "user_config must be a table" end
    local chosen = {}
    for name, default in pairs(DEFAULTS) do
        chosen[name] = given[name] == nil and default or given[name] or false
        if type(chosen[name]) ~= type(default) then return nil, ('"%s" must be a %s'):format(name, type(default)) end
    end
    if chosen.ssl and chosen.sock_type ~= "tcp" then return nil, '"ssl" needs the "sock_type" "tcp"' end
    if chosen.sock_type ~= "tcp" and chosen.sock_type ~= "udp" then return nil, '"sock_type" must be "tcp" or "udp"' end
    if chosen.path == "" and (chosen.host == "" or chosen.port == 0) then
        return nil, 'no logging server configured. "host"/"port" or "path" is required.'
    end
    if chosen.flush_limit >= chosen.drop_limit then return nil, '"flush_limit" should be < "drop_limit"' end
    settings = chosen
    return true
end

function logger.initted()
    return settings ~= nil
end

function logger.log(message)
    if not settings then return nil, "not initialized" end
    message = tostring(message)
    -- Timers fire early when the worker exits, so even without `periodic_flush` one empties the buffer then.
    has_timer = has_timer or ngx.timer.every(settings.periodic_flush > 0 and settings.periodic_flush or 1e9, flush_now)
    local fits = size + #message <= settings.drop_limit
    if fits then messages[#messages + 1], size = message, size + #message end
    if not fits or size >= settings.flush_limit or ngx.worker.exiting() then
        is_due = is_due or ngx.timer.at(0, flush_now)
    end
    return fits and #message or 0
end

return logger
