-- `ngx.thread`: light threads, which run in turns within one handler.
local current = require "gateway.current"
local scheduler = require "gateway.scheduler"

local need, raise, WAITING = current.need, current.raise, current.WAITING

local thread = {}

function thread.spawn(body, ...)
    local task = need(WAITING)
    if type(body) ~= "function" then current.bad_argument(1, "spawn", "Lua function expected") end
    local child = scheduler.new_thread(body, ...)
    task.threads = task.threads or {}
    task.threads[child], scheduler.is_light[child] = { parent = task.running }, true
    scheduler.signal(scheduler.SPAWN, child)
    return child
end

local function collect(task, child)
    local results = task.threads[child].results
    task.threads[child] = nil
    return unpack(results, 1, results.n)
end

function thread.wait(...)
    local task, children, records = need(WAITING), table.pack(...), {}
    if children.n == 0 then raise "at least one coroutine should be specified" end
    for position = 1, children.n do
        local child = children[position]
        if type(child) ~= "thread" then current.bad_argument(position, "wait", "lua thread expected") end
        if not scheduler.is_light[child] then raise "attempt to wait on a coroutine that is not a user thread" end
        local record = task.threads and task.threads[child]
        if record and record.parent ~= task.running then raise "only the parent coroutine can wait on the thread" end
        if record and record.results then return collect(task, child) end
        records[#records + 1] = record
    end
    if #records == 0 then return nil, "already waited or killed" end
    local waiter = { thread = task.running }
    for _, record in ipairs(records) do record.waiter = waiter end
    scheduler.signal(scheduler.PARK)
    return collect(task, waiter.woken_by)
end

function thread.kill(child)
    local task = need(WAITING)
    if type(child) ~= "thread" then current.bad_argument(1, "kill", "lua thread expected") end
    if not scheduler.is_light[child] then return nil, "not user thread" end
    local record = task.threads and task.threads[child]
    if not record then return nil, "already waited or killed" end
    if record.parent ~= task.running then return nil, "killer not parent" end
    if record.results then
        task.threads[child] = nil
        return nil, "already terminated"
    end
    if task.capturing and task.capturing[child] then return nil, "pending subrequests" end
    scheduler.kill(task, child)
    return 1
end

return { api = { thread = thread } }
