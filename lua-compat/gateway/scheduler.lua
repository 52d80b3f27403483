-- Runs a task's handler and its light threads. What a thread cannot do itself, it yields as a signal, which no
-- `pcall` can catch. Those that Rust has to act on are returned to `src/lua/runtime.rs`.
local current = require "gateway.current"
local native = require "gateway.native"

local create, resume, yield, status = coroutine.create, coroutine.resume, coroutine.yield, coroutine.status
local remove, traceback, xpcall = table.remove, debug.traceback, xpcall

local DONE, WAIT, FLUSH, EOF, EXIT, REDIRECTED, FAILED = 0, 1, 2, 3, 4, 5, 6
local FINISHED, SPAWN, PARK = 7, 8, 9
local SIGNAL = {}
local MAX_IDLE_COROUTINES = 256

local scheduler = { FLUSH = FLUSH, EOF = EOF, EXIT = EXIT, REDIRECTED = REDIRECTED, SPAWN = SPAWN, PARK = PARK }

local tasks, idle = {}, {}

-- What a subrequest shares with its caller, who keeps it alive, by the id of the subrequest's task.
scheduler.links = setmetatable({}, { __mode = "v" })

function scheduler.signal(kind, argument)
    return yield(SIGNAL, kind, argument)
end

-- Waits for an operation that a native function has started, and returns its outcome.
function scheduler.wait(operation)
    return yield(SIGNAL, WAIT, current.check(operation))
end

-- If the thread is killed meanwhile, `resource` is released.
function scheduler.wait_holding(resource, operation)
    local task = current.task
    local record = task.threads and task.threads[task.running] or {}
    record.held = resource
    local outcome = scheduler.wait(operation)
    record.held = nil
    return outcome
end

local function serve(handler)
    while true do
        handler()
        handler = yield(SIGNAL, FINISHED)
    end
end

function scheduler.new_thread(body, ...)
    local arguments = table.pack(...)
    return create(function()
        return SIGNAL, FINISHED, table.pack(true, body(unpack(arguments, 1, arguments.n)))
    end)
end

local function describe(thread, problem)
    local kind = type(problem)
    return traceback(thread, (kind == "string" or kind == "number") and problem or "unknown reason")
end

local function make_ready(task, thread)
    local ready = task.ready or {}
    task.ready, ready[#ready + 1] = ready, thread
end

-- A light thread keeps its results until its parent waits for it.
local function end_thread(task, thread, results)
    local record = task.threads[thread]
    task.alive, record.results = task.alive - 1, results
    local waiter = record.waiter
    if waiter and not waiter.woken_by then
        waiter.woken_by = thread
        make_ready(task, waiter.thread)
    end
end

function scheduler.kill(task, thread)
    local held = task.threads[thread].held
    local release = held and task.resources and task.resources[held]
    if release then release(held) end
    task.alive, task.threads[thread] = task.alive - 1, nil
    for operation, waiting in pairs(task.waits or {}) do
        if waiting == thread then task.waits[operation] = nil end
    end
    for index, ready in ipairs(task.ready or {}) do
        if ready == thread then return remove(task.ready, index) end
    end
end

-- The handler has ended. A failure that it never saw must not pass for a success.
local function note_unwaited(task)
    if not task.threads then return end
    for _, record in pairs(task.threads) do
        if record.results and not record.results[1] then native.note_unwaited(tostring(record.results[2])) end
    end
end

local function conclude(task)
    if task.alive > 0 then return WAIT end
    note_unwaited(task)
    return DONE
end

local function carry_on(thread, value)
    if value == nil then return resume(thread) end
    return resume(thread, value)
end

local function drive(task, thread, value)
    while thread do
        task.running = thread
        local ok, signal, kind, argument = carry_on(thread, value)
        local following
        if not ok then
            if thread == task.entry then return FAILED, describe(thread, signal) end
            native.report("lua user thread aborted: " .. describe(thread, signal))
            end_thread(task, thread, { false, signal, n = 2 })
        elseif signal ~= SIGNAL then
            make_ready(task, thread)
        elseif kind == FINISHED and thread == task.entry then
            task.alive, task.entry = task.alive - 1, nil
            if #idle < MAX_IDLE_COROUTINES then idle[#idle + 1] = thread end
        elseif kind == FINISHED then
            end_thread(task, thread, argument)
        elseif kind == SPAWN then
            task.alive, following = task.alive + 1, argument
            make_ready(task, thread)
        elseif kind == WAIT or kind == FLUSH or kind == EOF then
            task.waits = task.waits or {}
            task.waits[argument or 0] = thread
            if kind ~= WAIT then return kind end
        elseif kind ~= PARK then
            note_unwaited(task)
            return kind, argument
        end
        thread, value = following or task.ready and remove(task.ready, 1), nil
    end
    return conclude(task)
end

local BODY_FILTER = 7
local CAN_WAIT = { [3] = true, [4] = true, [5] = true, [9] = true }

function scheduler.run(id, phase, handler)
    local task = tasks[id]
    if not task then
        local link = scheduler.links[id]
        task = { link = link, ctx = link and link.ctx, phase = phase, alive = 0, entry = nil, running = nil }
        tasks[id] = task
    end
    current.task, current.phase = task, phase
    if CAN_WAIT[phase] then
        task.waits, task.ready, task.threads = nil, nil, nil
        task.phase, task.alive, task.entry = phase, 1, remove(idle) or create(serve)
        return drive(task, task.entry, handler)
    end
    local ok, result = xpcall(handler, traceback)
    if not ok then return FAILED, type(result) == "string" and result or "unknown reason" end
    local exit = phase == BODY_FILTER and result == ngx.ERROR and result or task.exit
    task.exit = nil
    return exit and EXIT or DONE, exit
end

-- Operation 0 is a flush, whose outcome says whether it worked.
function scheduler.resume(id, operation, outcome)
    local task = tasks[id]
    current.task, current.phase = task, task.phase
    local thread = task.waits[operation]
    task.waits[operation] = nil
    if operation == 0 then outcome = outcome == 1 end
    return drive(task, thread, outcome)
end

-- LuaJIT does not collect when it runs out of memory, so without this the next request would find no room either.
function scheduler.reclaim(id)
    local task = tasks[id]
    if task then task.entry, task.running, task.waits, task.ready, task.threads = nil, nil, nil, nil, nil end
    -- The FFI keeps alive the last coroutine that used it, and with it all that its stack holds.
    native.now()
    collectgarbage()
    return DONE
end

-- `task.resources` maps what a task holds to the function that releases it.
function scheduler.finish(id)
    local task = tasks[id]
    tasks[id], current.task = nil, nil
    if task and task.resources then
        for resource, release in pairs(task.resources) do release(resource) end
    end
    return DONE
end

-- A script's own coroutine passes signals up to its light thread, and counts as running meanwhile.
local relaying = setmetatable({}, { __mode = "k" })

local function pass_on(thread, ...)
    local ok, signal, kind, argument = ...
    if not ok or signal ~= SIGNAL then return ... end
    relaying[thread] = true
    local outcome = yield(SIGNAL, kind, argument)
    relaying[thread] = nil
    return pass_on(thread, resume(thread, outcome))
end

local function light_thread(thread)
    local threads = current.task and current.task.threads
    return threads and threads[thread]
end

local function thread_status(thread)
    if type(thread) ~= "thread" then current.bad_argument(1, "status", "coroutine expected") end
    local record = light_thread(thread)
    if record then return record.results and "zombie" or "running" end
    return relaying[thread] and "running" or scheduler.is_light[thread] and "dead" or status(thread)
end

scheduler.is_light = setmetatable({}, { __mode = "k" })

local function resume_own(thread, ...)
    if type(thread) ~= "thread" then current.bad_argument(1, "resume", "coroutine expected") end
    if relaying[thread] or scheduler.is_light[thread] then
        return false, "cannot resume " .. thread_status(thread) .. " coroutine"
    end
    return pass_on(thread, resume(thread, ...))
end

local function unless_failed(ok, ...)
    if not ok then error((...), 0) end
    return ...
end

local function create_own(body, name)
    if type(body) ~= "function" then current.bad_argument(1, name, "Lua function expected") end
    return create(body)
end

scheduler.coroutine = {
    create = function(body) return create_own(body, "create") end,
    resume = resume_own,
    status = thread_status,
    wrap = function(body)
        local thread = create_own(body, "wrap")
        return function(...)
            -- OpenResty returns this refusal, where Lua raises it.
            if status(thread) == "dead" then return resume_own(thread) end
            return unless_failed(resume_own(thread, ...))
        end
    end,
}

return scheduler
