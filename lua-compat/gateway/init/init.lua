-- Runs `init` so that it seems to have run once, as in nginx: this lists the calls that reach outside a Lua state.
local ffi = require "ffi"
local files = require "gateway.init.files"
local native = require "gateway.native"
local once = require "gateway.init.once"

-- C functions that fill a buffer with random bytes, and the place of the buffer, which its length follows.
local RANDOM_FILLERS = {
    RAND_bytes = 1, RAND_pseudo_bytes = 1, RAND_priv_bytes = 1, RAND_bytes_ex = 2, RAND_priv_bytes_ex = 2,
    getrandom = 1, getentropy = 1,
}

-- `delete` is a call of `set`.
local DICT_METHODS = "get get_stale set safe_set add safe_add replace incr lpush rpush lpop rpop llen ttl expire \z
    flush_all flush_expired get_keys free_space"

local function replace_all(owner, prefix, names, key_of)
    for name in names:gmatch "%S+" do
        once.replace(owner, name, function(original, ...)
            return once.call(prefix .. name .. " " .. (key_of and key_of(...) or ""), original, ...)
        end)
    end
end

local function replace_clocks()
    replace_all(ngx, "ngx.", "now time today localtime utctime")
    replace_all(os, "os.", "clock")
    once.replace(os, "time", function(time, date)
        if date then return time(date) end
        return once.call("os.time", time)
    end)
    once.replace(os, "date", function(date, format, time) return date(format or "%c", time or os.time()) end)
end

local function replace_dicts()
    local names = {}
    for name, dict in pairs(ngx.shared) do names[dict] = name end
    if not next(names) then return end
    replace_all(getmetatable((next(names))), "dict.", DICT_METHODS, function(dict, key)
        return tostring(names[dict]) .. " " .. tostring(key)
    end)
end

local function fill_once(fill, place, ...)
    local arguments = table.pack(...)
    local buffer, length = arguments[place], tonumber(arguments[place + 1])
    local result, bytes = once.call("random " .. length, function()
        return fill(unpack(arguments, 1, arguments.n)), ffi.string(buffer, math.max(length, 0))
    end)
    ffi.copy(ffi.cast("void *", buffer), bytes, #bytes)
    return result
end

-- Returns what ends the replacement. `ffi.C` takes no new members, so a table stands in front of it.
local function replace_random_bytes()
    local C, lookup = ffi.C, {}
    function lookup.__index(front, name)
        local symbol, place = C[name], RANDOM_FILLERS[name]
        if not place then return symbol end
        rawset(front, name, symbol)
        once.replace(front, name, function(fill, ...) return fill_once(fill, place, ...) end)
        return front[name]
    end
    lookup.__newindex = C
    ffi.C = setmetatable({}, lookup)
    return function() ffi.C, lookup.__index = C, C end
end

return function(script)
    replace_clocks()
    replace_dicts()
    replace_all(os, "os.", "execute remove rename tmpname", function(first) return tostring(first) end)
    replace_all(native, "", "log")
    -- Every state starts from the same seed. With no argument, LuaJIT would ask the system for one.
    once.replace(math, "randomseed", function(seed, ...)
        if ... then return seed(...) end
        seed()
        seed(once.call("seed", math.random) * 2 ^ 52)
    end)
    files.replace()
    local restore_ffi = replace_random_bytes()
    script()
    restore_ffi()
    files.finish()
    once.finish()
end
