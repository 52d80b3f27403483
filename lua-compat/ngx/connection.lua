-- What every kind of cosocket does: open, wait, time out and close. One closes when its task ends.
local current = require "gateway.current"
local native = require "gateway.native"
local pool = require "gateway.ngx.pool"
local scheduler = require "gateway.scheduler"

local need, raise, text, WAITING = current.need, current.raise, native.text, current.WAITING

local WOULD_BLOCK, DEFAULT_TIMEOUT = -1, 60000

local connection = {}

function connection.new(class)
    need(WAITING)
    return setmetatable({ buffer = "", at = 1, timeouts = {} }, class)
end

local function close(self)
    if self.id then native.close(nil, nil, self.id) end
    if self.ticket then pool.leave(self.ticket) end
    if self.task then self.task.resources[self] = nil end
    self.id, self.ticket, self.task, self.has_ended, self.buffer, self.at = nil, nil, nil, nil, "", 1
end
connection.close = close

function connection.adopt(self, id)
    local task = current.task
    task.resources = task.resources or {}
    self.id, self.task, task.resources[self] = id, task, close
end

-- Why the socket cannot be used for these activities now, if it cannot.
function connection.obstacle(self, first, second)
    local task = need(WAITING)
    if not self.id then return not self.is_body and "closed" or nil end
    if self.task ~= task then raise "bad request" end
    local waits = task.waits
    local activity = waits and (waits[self.connecting] and "connecting" or waits[self[first]] and first
        or waits[self[second]] and second)
    return activity and "socket busy " .. activity or nil
end

function connection.seconds(self, activity)
    return (self.timeouts[activity] or DEFAULT_TIMEOUT) / 1000
end

-- Repeats a native call until it need not block. Only a read that times out leaves a stream open.
function connection.persist(self, activity, attempt, data, amount)
    while true do
        local outcome = attempt(data, nil, self.id, amount)
        if outcome == WOULD_BLOCK then
            local is_writing = activity == "reading" and 0 or 1
            self[activity] = native.ready(nil, nil, self.id, is_writing, connection.seconds(self, activity))
            outcome = scheduler.wait_holding(self, self[activity])
            self[activity] = nil
            if outcome == outcome then outcome = WOULD_BLOCK end
        end
        if outcome ~= outcome then
            local message = text(1)
            if not self.is_datagram and (message ~= "timeout" or activity ~= "reading") then close(self) end
            return nil, message
        end
        if outcome ~= WOULD_BLOCK then return outcome end
    end
end

function connection.open(self, host, port)
    local id = native.open(host, self.source, port, self.is_datagram and 1 or 0)
    if id == WOULD_BLOCK then
        id = scheduler.wait_holding(self, native.resolve(host, nil, connection.seconds(self, "connecting")))
        if id == id then return connection.open(self, text(1), port) end
    end
    if id ~= id then
        local message = text(1)
        close(self)
        return nil, message
    end
    connection.adopt(self, id)
    local ok, message = connection.persist(self, "connecting", native.connected)
    if not ok then return nil, message end
    return 1
end

-- Closes what the socket held. Returns the host and the port, which is 0 for a path, or nil and a message.
function connection.prepare(self, name, host, port)
    if type(self) ~= "table" then current.bad_argument(1, name, "table expected, got " .. type(self)) end
    host = current.string_argument(host, 1, name)
    need(WAITING)
    local problem = self.id and connection.obstacle(self, "reading", "writing")
    if problem then return nil, problem end
    close(self)
    if host:sub(1, 5) == "unix:" then return host, 0 end
    if host == "" then return nil, 'failed to parse host name "": no host' end
    if port == nil then return nil, "missing the port number" end
    port = current.number_argument(port, 2, name)
    if port < 0 or port > 65535 then return nil, "bad port number: " .. port end
    return host, port
end

function connection.bind(self, address)
    need(WAITING)
    if native.is_address(current.string_argument(address, 1, "bind")) == 0 then return nil, "bad address" end
    self.source = address
    return true
end

local function set_timeout(self, activity, milliseconds)
    milliseconds = tonumber(milliseconds) or 0
    if milliseconds < 0 or milliseconds >= 2 ^ 31 then raise "bad timeout value" end
    self.timeouts[activity] = milliseconds > 0 and milliseconds or nil
end

function connection.set_timeouts(self, connecting, writing, reading)
    set_timeout(self, "connecting", connecting)
    set_timeout(self, "writing", writing)
    set_timeout(self, "reading", reading)
end

return connection
