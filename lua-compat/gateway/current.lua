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
current.WITH_TASK = current.REQUEST + current.set_of "init_worker timer"

-- The nearest function on the caller's stack that is not the gateway's: its level there, and what is known of it.
function current.script_frame(skips_c)
    for level = 2, 50 do
        local frame = getinfo(level, "Sln")
        if not frame then break end
        if frame.source:sub(1, 12) ~= "@lua-compat/" and not (skips_c and frame.what == "C") then
            return level - 1, frame
        end
    end
    return 0
end

-- As with an error of a C function, the message has no place if the caller is `pcall` itself.
local function raise(message)
    error(message, (current.script_frame()))
end
current.raise = raise

-- Returns the task. OpenResty names the phase, except to what needs only a request.
function current.need(phases, is_vague)
    if band(phases, bit.lshift(1, current.phase)) == 0 then
        local name = current.phases[current.phase]
        raise(name == "init" and "no request found"
            or (is_vague or phases == current.REQUEST) and "API disabled in the current context"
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
    local _, caller = current.script_frame()
    raise(("bad argument #%d to '%s' (%s)"):format(position, caller and caller.what == "C" and "?" or name, reason))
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

function current.flag_argument(value, position, name)
    local kind = type(value)
    if kind ~= "boolean" and kind ~= "nil" then
        current.bad_argument(position, name, "boolean expected, got " .. kind)
    end
    return value
end

-- Raises if a target holds a control byte, with which a client's text could end the line that it is put in.
function current.check_bytes(target, what, advice)
    local unsafe = target:match "[%z\1-\8\10-\31\127]"
    if not unsafe then return end
    local shown = target:gsub('[%c"\\\128-\255]', function(char) return ("\\x%02X"):format(char:byte()) end)
    raise(('unsafe byte "0x%02x" in %s "%s"%s'):format(unsafe:byte(), what, shown, advice or ""))
end

-- Stands in for a part of OpenResty's API that the gateway lacks.
function current.missing(name)
    return function() raise(name .. " is not provided by beacongate") end
end

return current
