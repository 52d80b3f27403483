-- `ngx.shared`: dictionaries that all workers share. `src/lua/api/shared.rs` says how values cross.
local arity = require "gateway.arity"
local current = require "gateway.current"
local host = require "gateway.host"
local native = require "gateway.native"

local number, text, type, raise = native.number, native.text, type, current.raise

local KINDS = { ["nil"] = 0, boolean = 1, number = 2, string = 3 }
local IF_ABSENT, IF_PRESENT, EVICT_NOTHING, LEFT = 4, 8, 16, 4

local Dict = {}
Dict.__index = Dict

local function index_of(dict)
    return getmetatable(dict) == Dict and dict[1] or raise 'bad "zone" argument'
end

-- Defines a method whose first argument is a key. `body` gets the dictionary's number and the key as text.
local function keyed(name, body)
    Dict[name] = function(dict, key, ...)
        local index = index_of(dict)
        if key == nil then return nil, "nil key" end
        key = tostring(key)
        if key == "" then return nil, "empty key" end
        if #key > 65535 then return nil, "key too long" end
        return body(index, key, ...)
    end
end

local function value_of(kind)
    if kind == 1 then return number(1) == 1 end
    return kind == 2 and number(1) or kind == 3 and text(1) or nil
end

local function parts_of(value)
    local kind = KINDS[type(value)]
    return kind, kind == 3 and value or nil, kind == 2 and value or value == true and 1 or 0
end

local function lifetime(seconds, name)
    local amount = tonumber(seconds or 0) or raise(("bad %s arg: number expected, got %s"):format(name, type(seconds)))
    return amount < 0 and raise('bad "' .. name .. '" argument') or amount
end

for name, allows_stale in pairs { get = 0, get_stale = 1 } do
    keyed(name, function(index, key)
        local kind = native.dict_get(key, nil, index, allows_stale)
        if kind ~= kind then return nil, text(1) end
        if kind == 0 then return nil end
        local value, flags = value_of(kind), number(2)
        if allows_stale == 1 then return value, flags ~= 0 and flags or nil, number(3) == 1 end
        if flags ~= 0 then return value, flags end
        return value
    end)
end

for name, mode in pairs {
    set = 0, add = IF_ABSENT, replace = IF_PRESENT, safe_set = EVICT_NOTHING, safe_add = IF_ABSENT + EVICT_NOTHING,
} do
    keyed(name, function(index, key, value, seconds, flags)
        local kind, string, amount = parts_of(value)
        if not kind then return nil, "bad value type" end
        if kind == 0 and mode ~= 0 and mode ~= EVICT_NOTHING then
            return false, "attempt to add or replace nil values", false
        end
        native.more(lifetime(seconds, "exptime"), tonumber(flags) or 0)
        local evicted = native.dict_store(key, string, index, kind + mode, amount)
        if evicted ~= evicted then return false, text(1), false end
        return true, nil, evicted == 1
    end)
end

function Dict:delete(key)
    return self:set(key, nil)
end

keyed("incr", function(index, key, step, initial, seconds)
    if initial ~= nil and not tonumber(initial) then raise("bad init arg: number expected, got " .. type(initial)) end
    if seconds ~= nil and initial == nil then raise 'must provide "init" when providing "init_ttl"' end
    native.more(tonumber(initial) or 0, lifetime(seconds, "init_ttl"))
    local evicted = native.dict_incr(key, nil, index, current.number_argument(step, 2, "incr"), initial and 1 or 0)
    if evicted ~= evicted then return nil, text(1) end
    if initial then return number(1), nil, evicted == 1 end
    return number(1)
end)

local function unless_failed(outcome)
    if outcome ~= outcome then return nil, text(1) end
    return outcome
end

for side, is_left in pairs { l = true, r = false } do
    keyed(side .. "push", function(index, key, value)
        local kind, string, amount = parts_of(value)
        if kind ~= 2 and kind ~= 3 then return nil, "bad value type" end
        return unless_failed(native.dict_push(key, string, index, kind + (is_left and LEFT or 0), amount))
    end)
    keyed(side .. "pop", function(index, key)
        local kind = native.dict_pop(key, nil, index, is_left and 1 or 0)
        if kind ~= kind then return nil, text(1) end
        return value_of(kind)
    end)
    arity(Dict, {
        { side .. "push", 3, 3, "expecting 3 arguments, but only seen %d" },
        { side .. "pop", 2, 2, "expecting 2 arguments, but only seen %d" },
    })
end

keyed("llen", function(index, key) return unless_failed(native.dict_length(key, nil, index)) end)
keyed("ttl", function(index, key) return unless_failed(native.dict_expire(key, nil, index)) end)

keyed("expire", function(index, key, seconds)
    if not seconds then raise 'bad "exptime" argument' end
    local outcome = native.dict_expire(key, nil, index, 1, current.number_argument(seconds, 2, "expire"))
    if outcome ~= outcome then return nil, text(1) end
    return true
end)

function Dict:flush_all() native.dict_flush(nil, nil, index_of(self), -1) end
function Dict:capacity() return native.dict_room(nil, nil, index_of(self)) end
function Dict:free_space() return native.dict_room(nil, nil, index_of(self), 1) end

function Dict:flush_expired(limit)
    limit = current.number_argument(limit or 0, 1, "flush_expired")
    return native.dict_flush(nil, nil, index_of(self), math.max(limit, 0))
end

function Dict:get_keys(limit)
    limit = current.number_argument(limit or 1024, 1, "get_keys")
    local keys = {}
    for index = 1, native.dict_keys(nil, nil, index_of(self), limit) do keys[index] = text(index) end
    return keys
end

local shared = {}
for index, name in ipairs(host.dicts) do shared[name] = setmetatable({ index - 1 }, Dict) end

return { api = { shared = shared } }
