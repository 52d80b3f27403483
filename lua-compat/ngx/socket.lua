-- Cosockets: `ngx.socket.tcp` and `udp`, to addresses or to `unix:PATH`.
local arity = require "gateway.arity"
local connection = require "gateway.ngx.connection"
local current = require "gateway.current"
local flatten = require("gateway.ngx.output").flatten
local native = require "gateway.native"
local pool = require "gateway.ngx.pool"
local reader = require "gateway.ngx.reader"

local obstacle, persist, text = connection.obstacle, connection.persist, native.text

local DEFAULT_IDLE_TIMEOUT, MAX_DATAGRAM = 60000, 65536
local OPTIONS = { keepalive = 0, reuseaddr = 1, ["tcp-nodelay"] = 2, sndbuf = 3, rcvbuf = 4 }

local function payload(data)
    local kind = type(data)
    if kind == "nil" or kind == "boolean" then return tostring(data) end
    if kind ~= "string" and kind ~= "number" and kind ~= "table" then
        current.bad_argument(1, "send", "string, number, boolean, nil, or array table expected, got " .. kind)
    end
    return flatten(data, 1, "send", true)
end

local Tcp = { bind = connection.bind }
Tcp.__index = Tcp
for name, method in pairs(reader) do Tcp[name] = method end
Tcp.setclientcert = current.missing "tcpsock:setclientcert"

local function check_pool_options(options, position)
    local function refuse(name, what, found)
        current.bad_argument(position, "connect", ('bad "%s" option %s: %s'):format(name, what, found))
    end
    local name, size, backlog = options.pool, options.pool_size, options.backlog
    if size ~= nil and type(size) ~= "number" then refuse("pool_size", "type", type(size)) end
    if size and size < 1 then refuse("pool_size", "value", size) end
    if type(backlog) == "number" and backlog < 0 then refuse("backlog", "value", backlog) end
    if name ~= nil and type(name) ~= "string" and type(name) ~= "number" then refuse("pool", "type", type(name)) end
    return name and tostring(name), size, tonumber(backlog)
end

function Tcp:connect(host, port, options)
    local position = 3
    if type(port) == "table" then port, options, position = nil, port, 2 end
    local name, size, backlog = check_pool_options(type(options) == "table" and options or {}, position)
    host, port = connection.prepare(self, "connect", host, port)
    if not host then return nil, port end

    self.host, self.pool = host, name or port == 0 and host or host .. ":" .. port
    local ticket, problem = pool.join(self.pool, size, backlog)
    if problem then return nil, problem end
    self.ticket = ticket
    connection.adopt(self, nil)
    if ticket and not pool.await(ticket, connection.seconds(self, "connecting")) then
        connection.close(self)
        return nil, "timeout"
    end
    local id, uses = pool.take(self.pool)
    self.id, self.uses = id, uses or 0
    if id then return 1 end
    return connection.open(self, host, port)
end

-- rustls resumes sessions by itself, so scripts get a token in place of one.
local SESSION = require("ffi").new "struct { char unused; }"

function Tcp:sslhandshake(session, name, verifies)
    if not self.host then current.raise "socket is never created nor connected" end
    local problem = obstacle(self, "reading", "writing") or self.at <= #self.buffer and "unread data in buffer"
    if problem then return nil, problem end
    name = name and name ~= "" and current.string_argument(name, 2, "sslhandshake") or self.host
    local started = native.start_tls(name, nil, self.id, verifies and 1 or 0)
    if started ~= started then
        problem = text(1)
        connection.close(self)
        return nil, problem
    end
    local ok, message = persist(self, "connecting", native.handshake)
    if not ok then return nil, message end
    return session == false or SESSION
end

function Tcp:send(data)
    local problem = obstacle(self, "writing")
    if problem then return nil, problem end
    data = payload(data)
    local sent = 0
    while sent < #data do
        local count, message = persist(self, "writing", native.send, data, sent)
        if not count then return nil, message end
        sent = sent + count
    end
    return sent
end

-- Returns the option's value, after setting it unless `value` is negative.
local function option(self, name, value)
    if name == nil then return nil, 'missing the "option" argument' end
    if value == nil then return nil, 'missing the "value" argument' end
    if not OPTIONS[name] then return nil, "unsupported option " .. tostring(name) end
    local outcome = native.socket_option(nil, nil, self.id, OPTIONS[name], tonumber(value) or value and 1 or 0)
    if outcome ~= outcome then return nil, text(1) end
    return outcome
end

function Tcp:getoption(name)
    return option(self, name, -1)
end

function Tcp:setoption(name, value)
    local outcome, problem = option(self, name, value)
    if not outcome then return nil, problem end
    return true
end

function Tcp:close()
    local problem = obstacle(self, "reading", "writing")
    if problem then return nil, problem end
    connection.close(self)
    return 1
end

function Tcp:getreusedtimes()
    if not self.id then return nil, "closed" end
    return self.uses
end

function Tcp:setkeepalive(milliseconds, size)
    local problem = obstacle(self, "reading", "writing") or self.has_ended and "closed"
        or self.at <= #self.buffer and "unread data in buffer"
    if problem then return nil, problem end
    milliseconds = current.number_argument(milliseconds or DEFAULT_IDLE_TIMEOUT, 1, "setkeepalive")
    size = size and current.number_argument(size, 2, "setkeepalive")
    if size and size < 1 then current.bad_argument(2, "setkeepalive", 'bad "pool_size" option value: ' .. size) end
    pool.put(self.pool, self.id, self.uses, milliseconds / 1000, size)
    self.id = nil
    connection.close(self)
    return 1
end

arity(Tcp, {
    { "connect", 2, 4, "ngx.socket connect: expecting 2, 3, or 4 arguments (including the object), but seen %d" },
    { "send", 2, 2, "expecting 2 arguments (including the object), but got %d" },
    { "sslhandshake", 1, 5, "ngx.socket sslhandshake: expecting 1 ~ 5 arguments (including the object), but seen %d" },
})

local Udp = { close = Tcp.close, settimeout = Tcp.settimeout, bind = Tcp.bind }
Udp.__index, Udp.is_datagram = Udp, true

function Udp:setpeername(host, port)
    host, port = connection.prepare(self, "setpeername", host, port)
    if not host then return nil, port end
    return connection.open(self, host, port)
end

function Udp:send(data)
    local problem = obstacle(self, "writing")
    if problem then return nil, problem end
    local count, message = persist(self, "writing", native.send, payload(data), 0)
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

arity(Udp, {
    { "setpeername", 2, 3,
        "ngx.socket.udp setpeername: expecting 2 or 3 arguments (including the object), but seen %d" },
    { "send", 2, 2, "expecting 2 arguments (including the object), but got %d" },
})

local socket = arity({
    tcp = function() return connection.new(Tcp) end,
    udp = function() return connection.new(Udp) end,
}, {
    { "tcp", 0, 0, "expecting zero arguments, but got %d" },
    { "udp", 0, 0, "expecting zero arguments, but got %d" },
})
socket.stream = socket.tcp

function socket.connect(...)
    local self = socket.tcp()
    local ok, message = self:connect(...)
    if not ok then return nil, message end
    return self
end

local Body = { __index = reader }

-- A socket from which only these bytes can be read.
local function reading(bytes)
    local self = connection.new(Body)
    self.buffer, self.is_body = bytes, true
    return self
end

return { api = { socket = socket }, reading = reading }
