-- The task that is running, and the checks that every API function makes of its phase and its arguments.
local native = require "gateway.native"

local band, getinfo, type = bit.band, debug.getinfo, type

-- `task` is a request or a timer, and `phase` its place in `phases`.
local current = { task = nil, phase = 1 }

current.phases = {
    "init", "init_worker", "rewrite", "access", "content", "header_filter", "body_filter", "log", "timer",
}

-- A set of phases, for `need`.
function current.set_of(names)
    local set = 0
    for index, name in ipairs(current.phases) do
        if (" " .. names .. " "):find(" " .. name .. " ", 1, true) then set = set + 2 ^ index end
    end
    return set
end

current.PRODUCING = current.set_of "rewrite access content"
current.WAITING = current.set_of "rewrite access content timer"
current.REQUEST = current.set_of "rewrite access content header_filter body_filter log"

-- The nearest function on the caller's stack that is the script's own: its level there, and what is known of it.
function current.script_frame()
    for level = 2, 50 do
        local frame = getinfo(level, "Sln")
        if not frame then break end
        if frame.what ~= "C" and frame.source:sub(1, 12) ~= "@lua-compat/" then return level - 1, frame end
    end
    return 0
end

local function raise(message)
    error(message, (current.script_frame()))
end
current.raise = raise

function current.need(phases)
    if band(phases, bit.lshift(1, current.phase)) == 0 then
        local name = current.phases[current.phase]
        raise(name == "init" and "no request found"
            or "API disabled in the context of " .. (name == "timer" and "ngx.timer" or name .. "_by_lua*"))
    end
    return current.task
end

-- Raises a native function's failure.
function current.check(outcome)
    if outcome ~= outcome then raise(native.text(1)) end
    return outcome
end

function current.bad_argument(position, name, reason)
    raise(("bad argument #%d to '%s' (%s)"):format(position, name, reason))
end

function current.string_argument(value, position, name)
    local kind = type(value)
    if kind == "string" then return value end
    if kind ~= "number" then current.bad_argument(position, name, "string expected, got " .. kind) end
    return tostring(value)
end

function current.number_argument(value, position, name)
    return tonumber(value) or current.bad_argument(position, name, "number expected, got " .. type(value))
end

-- Stands in for a part of OpenResty's API that the gateway lacks.
function current.missing(name)
    return function() raise(name .. " is not provided by beacongate") end
end

return current
