-- lua-resty-core's `ngx.semaphore`, for the threads, requests and timers of one worker. Waiters are served in order.
local current = require "gateway.current"
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"

local raise = current.raise

local Semaphore = {}
Semaphore.__index = Semaphore

function Semaphore.new(count)
    count = tonumber(count) or 0
    if count < 0 then raise "no negative number" end
    return setmetatable({ free = math.floor(count), queue = {} }, Semaphore)
end

local function check(self)
    if type(self) ~= "table" or not self.queue then raise "not a semaphore instance" end
end

local function add(self, count)
    self.free = self.free + count
    while self.free > 0 and self.queue[1] do
        local waiter = table.remove(self.queue, 1)
        self.free, waiter.is_served = self.free - 1, true
        native.call_waiter(nil, nil, waiter.id)
    end
end

-- For a waiter that has timed out, or was ended while it waited.
local function give_up(waiter)
    waiter.task.resources[waiter] = nil
    if waiter.is_served then return add(waiter.semaphore, 1) end
    for index, queued in ipairs(waiter.semaphore.queue) do
        if queued == waiter then return table.remove(waiter.semaphore.queue, index) end
    end
end

function Semaphore:wait(seconds)
    check(self)
    seconds = current.number_argument(seconds, 1, "wait")
    if seconds < 0 then raise "no negative number" end
    local may_wait, task = pcall(current.need, current.WAITING)
    if not may_wait then return nil, task end
    if self.free > 0 then
        self.free = self.free - 1
        return true
    end
    if seconds < 0.001 then return nil, "timeout" end
    local waiter = { semaphore = self, task = task, id = native.new_waiter() }
    local operation = current.check(native.await_call(nil, nil, waiter.id, seconds))
    task.resources = task.resources or {}
    task.resources[waiter], self.queue[#self.queue + 1] = give_up, waiter
    scheduler.wait_holding(waiter, operation)
    if not waiter.is_served then
        give_up(waiter)
        return false, "timeout"
    end
    task.resources[waiter] = nil
    return true, nil
end

function Semaphore:post(count)
    check(self)
    count = tonumber(count) or 1
    if count < 1 then raise "positive number required" end
    add(self, math.floor(count))
    return true
end

function Semaphore:count()
    check(self)
    return self.free - #self.queue
end

return Semaphore
