-- Cosockets: `ngx.socket.tcp` and `udp`, to addresses or to `unix:PATH`. One closes when its task ends.
local current = require "gateway.current"
local flatten = require("gateway.ngx.output").flatten
local native = require "gateway.native"
local pool = require "gateway.ngx.pool"
local scheduler = require "gateway.scheduler"

local need, raise, text, WAITING = current.need, current.raise, native.text, current.WAITING
local sub, find, concat = string.sub, string.find, table.concat

local WOULD_BLOCK = -1
local DEFAULT_TIMEOUT, DEFAULT_IDLE_TIMEOUT, DEFAULT_POOL_SIZE = 60000, 60000, 30
local READ_SIZE, MAX_DATAGRAM = 16384, 65536

local function close(self)
    if self.id then
        native.close(nil, nil, self.id)
        self.task.resources[self] = nil
    end
    self.id, self.buffer, self.at = nil, "", 1
end

local function adopt(self, id)
    local task = current.task
    task.resources = task.resources or {}
    self.id, self.task, task.resources[self] = id, task, close
end

-- Why the socket cannot be used for these activities now, if it cannot.
local function obstacle(self, ...)
    local task = need(WAITING)
    if not self.id then return not self.is_body and "closed" or nil end
    if self.task ~= task then raise "bad request" end
    for _, activity in ipairs { "connecting", ... } do
        if self[activity] and task.waits and task.waits[self[activity]] then return "socket busy " .. activity end
    end
end

-- Repeats a native call until it need not block. Only a read that times out leaves the socket open.
local function persist(self, activity, attempt, data, amount)
    while true do
        local outcome = attempt(data, nil, self.id, amount)
        if outcome == WOULD_BLOCK then
            local timeout = (self.timeouts[activity] or DEFAULT_TIMEOUT) / 1000
            self[activity] = native.ready(nil, nil, self.id, activity == "reading" and 0 or 1, timeout)
            outcome = scheduler.wait(self[activity])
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

local function open(self, host, port)
    local id = native.open(host, nil, port, self.is_datagram and 1 or 0)
    if id == WOULD_BLOCK then
        local found = scheduler.wait(native.resolve(host, nil, (self.timeouts.connecting or DEFAULT_TIMEOUT) / 1000))
        if found ~= found then return nil, text(1) end
        return open(self, text(1), port)
    end
    if id ~= id then return nil, text(1) end
    adopt(self, id)
    local ok, message = persist(self, "connecting", native.connected)
    if not ok then return nil, message end
    return 1
end

-- Closes what the socket held, and returns the port, or nil and a message.
local function prepare(self, host, port)
    need(WAITING)
    local problem = self.id and obstacle(self, "reading", "writing")
    if problem then return nil, problem end
    close(self)
    if sub(host, 1, 5) == "unix:" then return 0 end
    port = tonumber(port)
    if not port then return nil, "missing the port number" end
    if port < 0 or port > 65535 then return nil, "bad port number: " .. port end
    return port
end

local function set_timeout(self, activity, milliseconds)
    milliseconds = tonumber(milliseconds) or 0
    if milliseconds < 0 or milliseconds >= 2 ^ 31 then raise "bad timeout value" end
    self.timeouts[activity] = milliseconds > 0 and milliseconds or nil
end

local Tcp = { sslhandshake = current.missing "tcpsock:sslhandshake", bind = current.missing "tcpsock:bind" }
Tcp.__index = Tcp

function Tcp:settimeouts(connecting, writing, reading)
    set_timeout(self, "connecting", connecting)
    set_timeout(self, "writing", writing)
    set_timeout(self, "reading", reading)
end

function Tcp:settimeout(milliseconds)
    Tcp.settimeouts(self, milliseconds, milliseconds, milliseconds)
end

function Tcp.setoption()
    return true
end

function Tcp:connect(host, port, options)
    host, options = current.string_argument(host, 1, "connect"), type(port) == "table" and port or options or {}
    local number, problem = prepare(self, host, port)
    if not number then return nil, problem end
    self.pool, self.pool_size = options.pool or number == 0 and host or host .. ":" .. number, options.pool_size
    local id, uses = pool.take(self.pool)
    self.uses = uses or 0
    if not id then return open(self, host, number) end
    adopt(self, id)
    return 1
end

function Tcp:send(data)
    local problem = obstacle(self, "writing")
    if problem then return nil, problem end
    data = flatten(data, 1, "send", type(data) == "table")
    local sent = 0
    while sent < #data do
        local count, message = persist(self, "writing", native.send, data, sent)
        if not count then return nil, message end
        sent = sent + count
    end
    return sent
end

-- Adds to the buffer. If it cannot, it returns a message and what the buffer held.
local function fill(self)
    local held = sub(self.buffer, self.at)
    local count, message
    if self.id then count, message = persist(self, "reading", native.receive, nil, READ_SIZE) end
    if count and count > 0 then
        self.buffer, self.at = held .. text(1), 1
        return nil
    end
    self.buffer, self.at = "", 1
    return message or "closed", held
end

local function take(self, length)
    local data = sub(self.buffer, self.at, self.at + length - 1)
    self.at = self.at + #data
    return data
end

-- Reads until `size` bytes have come or `mark` has. Returns the bytes and whether the mark ended them, or nil, a
-- message and the bytes so far.
local function read(self, size, mark)
    local parts = {}
    while true do
        local found = mark and find(self.buffer, mark, self.at, true)
        -- The buffer's last bytes may be the start of the mark.
        local certain = found and found - self.at or math.max(#self.buffer - self.at + 1 - (mark and #mark - 1 or 0), 0)
        parts[#parts + 1] = take(self, math.min(size, certain))
        if found and certain <= size then
            self.at = found + #mark
            return concat(parts), true
        end
        size = size - #parts[#parts]
        if size == 0 then return concat(parts), false end
        local message, held = fill(self)
        if message then return nil, message, concat(parts) .. held end
    end
end

-- A peer that has closed fails a read, and the socket is then closed too.
local function fail(self, message, partial)
    if message == "closed" then close(self) end
    return nil, message, partial
end

function Tcp:receive(pattern)
    local problem = obstacle(self, "reading")
    if problem then return nil, problem end
    local size = tonumber(pattern)
    if size and size < 0 or not size and pattern ~= nil and pattern ~= "*l" and pattern ~= "*a" then
        current.bad_argument(2, "receive", "bad pattern argument")
    end
    local is_line = not size and pattern ~= "*a"
    local data, message, partial = read(self, size and math.floor(size) or math.huge, is_line and "\n" or nil)
    if data then return is_line and (data:gsub("\r", "")) or data end
    if pattern == "*a" and message == "closed" then return partial end
    return fail(self, message, is_line and (partial:gsub("\r", "")) or partial)
end

function Tcp:receiveany(limit)
    if not tonumber(limit) or tonumber(limit) <= 0 then current.bad_argument(2, "receiveany", "bad max argument") end
    local problem = obstacle(self, "reading")
    if problem then return nil, problem end
    local message = self.at > #self.buffer and fill(self)
    if message then return fail(self, message, "") end
    return take(self, limit)
end

function Tcp:receiveuntil(mark, options)
    mark = current.string_argument(mark, 2, "receiveuntil")
    if mark == "" then return nil, "pattern is empty" end
    local ending, has_ended = options and options.inclusive and mark or "", false
    return function(size)
        if has_ended then
            has_ended = false
            return nil, nil, nil
        end
        local problem = obstacle(self, "reading")
        if problem then return nil, problem end
        size = size and size > 0 and size or nil
        local data, is_found, partial = read(self, size or math.huge, mark)
        if not data then return fail(self, is_found, partial) end
        has_ended = is_found and size ~= nil
        return is_found and data .. ending or data
    end
end

function Tcp:close()
    local problem = obstacle(self, "reading", "writing")
    if problem then return nil, problem end
    close(self)
    return 1
end

function Tcp:getreusedtimes()
    if not self.id then return nil, "closed" end
    return self.uses
end

function Tcp:setkeepalive(milliseconds, size)
    local problem = obstacle(self, "reading", "writing") or self.at <= #self.buffer and "unread data in buffer"
    if problem then return nil, problem end
    size = self.pool_size or size or DEFAULT_POOL_SIZE
    pool.put(self.pool, self.id, self.uses, (milliseconds or DEFAULT_IDLE_TIMEOUT) / 1000, size)
    self.id, self.task.resources[self] = nil, nil
    return 1
end

local Udp = { close = Tcp.close, settimeout = Tcp.settimeout, is_datagram = true }
Udp.__index = Udp

function Udp:setpeername(host, port)
    local number, problem = prepare(self, current.string_argument(host, 1, "setpeername"), port)
    if not number then return nil, problem end
    return open(self, host, number)
end

function Udp:send(data)
    local problem = obstacle(self, "writing")
    if problem then return nil, problem end
    local count, message = persist(self, "writing", native.send, flatten(data, 1, "send", type(data) == "table"), 0)
    if not count then return nil, message end
    return 1
end

function Udp:receive(size)
    local problem = obstacle(self, "reading")
    if problem then return nil, problem end
    local count, message = persist(self, "reading", native.receive, nil, math.min(size or MAX_DATAGRAM, MAX_DATAGRAM))
    if not count then return nil, message end
    return text(1)
end

local function maker(class)
    return function()
        need(WAITING)
        return setmetatable({ buffer = "", at = 1, timeouts = {} }, class)
    end
end

local socket = { tcp = maker(Tcp), stream = maker(Tcp), udp = maker(Udp) }

function socket.connect(...)
    local self = socket.tcp()
    local ok, message = self:connect(...)
    if not ok then return nil, message end
    return self
end

-- A socket from which only these bytes can be read.
local function reading(bytes)
    local self = socket.tcp()
    self.buffer, self.is_body = bytes, true
    return self
end

return { api = { socket = socket }, reading = reading }
