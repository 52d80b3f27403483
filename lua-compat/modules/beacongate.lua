-- What OpenResty cannot offer: a request's decoded events, and the journal. `docs/lua.md` describes it.
local current = require "gateway.current"
local native = require "gateway.native"

local need, check, raise, text = current.need, current.check, current.raise, native.text

local DECODED = current.set_of "access content header_filter body_filter log"
local SENDING = current.set_of "init_worker rewrite access content header_filter body_filter log timer"
local ALL_EVENTS = -1

local json = require "gateway.cjson"(false)
json.encode_number_precision(16)
json.encode_escape_forward_slash(false)
json.decode_array_with_array_mt(true)

local function field_name(name)
    return type(name) == "string" and name or raise("a field's name must be a string, not a " .. type(name))
end

-- An event's own fields win over those that the request sets for all.
local function write_extra(task, index, own)
    local fields = {}
    for name, value in pairs(task.extra or {}) do fields[name] = value end
    for name, value in pairs(own or {}) do fields[name] = value end
    check(native.set_extra(next(fields) and json.encode(fields), nil, index))
end

local Event = {}

-- The place of each JSON text among the results of `get_event`.
local TEXTS = { json = 1, data = 1, common = 2, params = 3 }

local EVENT = {
    __index = function(event, key)
        if not TEXTS[key] then return Event[key] end
        if event.task ~= current.task then raise "the event belongs to another request" end
        local source = check(native.get_event(nil, nil, event.index)) > 0 and text(TEXTS[key]) or ""
        source = source == "" and "{}" or source
        event[key] = key == "json" and source or json.decode(source)
        return event[key]
    end,
}

local function own_index(event)
    if event.task ~= need(DECODED) then raise "the event belongs to another request" end
    return event.index
end

function Event:set(name, value)
    self.extra = self.extra or {}
    self.extra[field_name(name)] = value
    write_extra(self.task, own_index(self), self.extra)
end

function Event:set_topic(topic)
    check(native.set_topic(current.string_argument(topic, 1, "set_topic"), nil, own_index(self)))
end

function Event:drop()
    check(native.drop_event(nil, nil, own_index(self)))
end

-- The decoded copies are stale afterwards, and are made again when they are next read.
local function redact(events, index, path, hashes)
    check(native.redact(current.string_argument(path, 1, hashes and "hash" or "remove"), nil, index, hashes and 1 or 0))
    for _, event in pairs(events) do
        for key in pairs(TEXTS) do event[key] = nil end
    end
end

function Event:remove(path) redact({ self }, own_index(self), path, false) end

function Event:hash(path) redact({ self }, own_index(self), path, true) end

local beacongate = {}

function beacongate.remove(path) redact(need(DECODED).events or {}, ALL_EVENTS, path, false) end

function beacongate.hash(path) redact(need(DECODED).events or {}, ALL_EVENTS, path, true) end

function beacongate.events()
    local task, events = need(DECODED), {}
    task.events = task.events or {}
    for index = 0, check(native.event_count()) - 1 do
        if check(native.get_event(nil, nil, index)) > 0 then
            task.events[index] = task.events[index] or setmetatable({ task = task, index = index }, EVENT)
            events[#events + 1] = task.events[index]
        end
    end
    return events
end

function beacongate.set(name, value)
    local task = need(current.REQUEST)
    task.extra = task.extra or {}
    task.extra[field_name(name)] = value
    write_extra(task, ALL_EVENTS)
    for index, event in pairs(task.events or {}) do
        if event.extra then write_extra(task, index, event.extra) end
    end
end

function beacongate.set_ucid(id)
    need(current.REQUEST)
    if type(id) == "number" and (id % 1 ~= 0 or math.abs(id) >= 2 ^ 53) then
        raise "this number cannot hold an id exactly; pass a string"
    end
    id = type(id) == "number" and ("%.0f"):format(id) or id
    check(native.set_user(id ~= nil and current.string_argument(id, 1, "set_ucid") or nil))
end

-- Returns true, or nil and a message. `keeps_rejected` is for `resty.kafka.producer`.
function beacongate.try_emit(topic, payload, key, keeps_rejected)
    need(SENDING)
    topic = current.string_argument(topic, 1, "emit")
    payload = type(payload) == "table" and json.encode(payload) or current.string_argument(payload, 2, "emit")
    key = key ~= nil and current.string_argument(key, 3, "emit") or ""
    local outcome = native.emit(topic .. key, payload, #topic, keeps_rejected and 1 or 0)
    if outcome ~= outcome then return nil, text(1) end
    return true
end

function beacongate.emit(topic, payload, key)
    local ok, message = beacongate.try_emit(topic, payload, key)
    return ok or raise(message)
end

return beacongate
