-- `ngx.timer`
local arity = require "gateway.arity"
local current = require "gateway.current"
local host = require "gateway.host"
local native = require "gateway.native"

local ALLOWED = current.WITH_TASK

local timers, last, pending, running = {}, 0, 0, 0

local function is_exiting()
    return native.is_exiting() == 1
end

local function schedule(timer)
    if timer.delay > 0 and is_exiting() then return nil, "process exiting" end
    if pending >= host.max_pending_timers then return nil, "too many pending timers" end
    last, pending = last % 2 ^ 31 + 1, pending + 1
    timers[last] = timer
    native.set_timer(nil, nil, last, timer.delay)
    return 1
end

local function starter(name, repeats)
    return function(delay, callback, ...)
        delay = current.number_argument(delay, 1, name)
        if repeats and delay <= 0 then current.raise "delay cannot be zero" end
        if type(callback) ~= "function" then current.bad_argument(2, name, "Lua function expected") end
        current.need(ALLOWED)
        return schedule { delay = delay, repeats = repeats, callback = callback, arguments = table.pack(...) }
    end
end

local function stop_running()
    running = running - 1
end

-- The handler for a timer that is due.
local function take(number)
    local timer = timers[number]
    timers[number], pending = nil, pending - 1
    if timer.repeats then schedule(timer) end
    return function()
        if running >= host.max_running_timers then error("a timer was dropped: max_running_timers is too low", 0) end
        running, current.task.resources = running + 1, { [timer] = stop_running }
        timer.callback(timer.delay > 0 and is_exiting(), unpack(timer.arguments, 1, timer.arguments.n))
    end
end

return {
    take = take,
    api = {
        timer = arity({
            at = starter("at", false),
            every = starter("every", true),
            pending_count = function() return current.need(ALLOWED) and pending end,
            running_count = function() return current.need(ALLOWED) and running end,
        }, {
            { "at", 2, math.huge, "expecting at least 2 arguments but got %d" },
            { "every", 2, math.huge, "expecting at least 2 arguments but got %d" },
        }),
    },
}
