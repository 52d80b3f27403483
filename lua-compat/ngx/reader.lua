-- The methods that read a stream: those of a TCP cosocket, and all that `ngx.req.socket()` has.
local arity = require "gateway.arity"
local connection = require "gateway.ngx.connection"
local current = require "gateway.current"
local native = require "gateway.native"

local sub, find, concat, bad_argument = string.sub, string.find, table.concat, current.bad_argument

local READ_SIZE = 16384

local function obstacle(self)
    return connection.obstacle(self, "reading") or self.has_ended and "closed"
end

-- Adds to the buffer, or returns why it cannot.
local function fill(self)
    if not self.id then return "closed" end
    local count, message = connection.persist(self, "reading", native.receive, nil, READ_SIZE)
    if not count or count == 0 then return message or "closed" end
    self.buffer, self.at = sub(self.buffer, self.at) .. native.text(1), 1
end

local function take(self, length)
    local data = sub(self.buffer, self.at, self.at + length - 1)
    self.at = self.at + #data
    return data
end

-- How many of the unread bytes cannot be the start of `mark`.
local function count_certain(self, mark)
    local unread = #self.buffer - self.at + 1
    for length = math.min(mark and #mark - 1 or 0, unread), 1, -1 do
        if sub(self.buffer, -length) == sub(mark, 1, length) then return unread - length end
    end
    return unread
end

-- Reads until `size` bytes have come or `mark` has. Returns the bytes and whether the mark ended them, or nil, a
-- message and the bytes so far.
local function read(self, size, mark)
    local parts = {}
    while true do
        local found = mark and find(self.buffer, mark, self.at, true)
        local part = take(self, math.min(size, found and found - self.at or count_certain(self, mark)))
        parts[#parts + 1], size = part, size - #part
        if size == 0 then return concat(parts), false end
        if found then
            self.at = found + #mark
            return concat(parts), true
        end
        local message = fill(self)
        if message then return nil, message, concat(parts) end
    end
end

-- A peer that has sent its last byte may still read, so the socket stays open.
local function fail(self, message, partial)
    self.has_ended = message == "closed"
    return nil, message, partial
end

local reader = { settimeouts = connection.set_timeouts }

function reader:settimeout(milliseconds)
    connection.set_timeouts(self, milliseconds, milliseconds, milliseconds)
end

function reader:receive(pattern)
    local problem = obstacle(self)
    if problem then return nil, problem end
    local size, kind = tonumber(pattern), type(pattern) == "string" and sub(pattern, 1, 2)
    if size and size < 0 or not size and pattern ~= nil and kind ~= "*l" and kind ~= "*a" then
        local is_text = not size and kind and sub(kind, 1, 1) ~= "*"
        bad_argument(1, "receive", "bad pattern argument" .. (is_text and ": " .. pattern or ""))
    end
    local is_line = not size and kind ~= "*a"
    local data, message, partial = read(self, size and math.floor(size) or math.huge, is_line and "\n" or nil)
    if data then return is_line and (data:gsub("\r", "")) or data end
    if kind == "*a" and message == "closed" then return partial end
    return fail(self, message, is_line and (partial:gsub("\r", "")) or partial)
end

function reader:receiveany(limit)
    limit = math.floor(tonumber(limit) or 0)
    if limit <= 0 then bad_argument(1, "receiveany", "bad max argument") end
    local problem = obstacle(self)
    if problem then return nil, problem end
    local message = self.at > #self.buffer and fill(self)
    if message then return fail(self, message, "") end
    return take(self, limit)
end

function reader:receiveuntil(mark, options)
    mark, options = current.string_argument(mark, 1, "receiveuntil"), options or {}
    if type(options) ~= "table" then bad_argument(2, "receiveuntil", "table expected, got " .. type(options)) end
    if options.inclusive ~= nil and type(options.inclusive) ~= "boolean" then
        current.raise('bad "inclusive" option value type: ' .. type(options.inclusive))
    end
    if mark == "" then return nil, "pattern is empty" end
    local ending, is_at_mark = options.inclusive and mark or "", false
    return function(size)
        if is_at_mark then
            is_at_mark = false
            return nil, nil, nil
        end
        local problem = obstacle(self)
        if problem then return nil, problem end
        size = size and size >= 1 and math.floor(size) or nil
        local data, is_found, partial = read(self, size or math.huge, mark)
        if not data then return fail(self, is_found, partial) end
        is_at_mark = is_found and size ~= nil
        return is_found and data .. ending or data
    end
end

return arity(reader, {
    { "settimeout", 2, 2, "ngx.socket settimeout: expecting 2 arguments (including the object) but seen %d" },
    { "settimeouts", 4, 4, "ngx.socket settimeout: expecting 4 arguments (including the object) but seen %d" },
    { "receive", 1, 2, "expecting 1 or 2 arguments (including the object), but got %d" },
    { "receiveany", 2, 2, "expecting 2 arguments (including the object), but got %d" },
    { "receiveuntil", 2, 3, "expecting 2 or 3 arguments (including the object), but got %d" },
})
