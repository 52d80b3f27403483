-- The reply's body: printing it, flushing it, and `ngx.arg` for filtering it.
local arity = require "gateway.arity"
local current = require "gateway.current"
local host = require "gateway.host"
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"

local need, check, PRODUCING = current.need, current.check, current.PRODUCING
local type, select, concat = type, select, table.concat

-- A script that has printed this much waits for its client.
local MAX_UNSENT = 256 * 1024
local HEADER_ONLY = -1
local HEADER_FILTER, BODY_FILTER = 6, current.set_of "body_filter"

local output = {}

function output.has_sent_headers(task)
    return current.phase > HEADER_FILTER or current.phase < HEADER_FILTER and task.has_output == true
end

local function append(parts, value, position, name, is_strict, is_nested)
    local kind = type(value)
    if kind == "table" then
        local last = 0
        for key in next, value do
            if type(key) ~= "number" or key < 1 or key % 1 ~= 0 then
                current.bad_argument(position, name, "non-array table found")
            end
            last = math.max(last, key)
        end
        for index = 1, last do append(parts, rawget(value, index), position, name, is_strict, true) end
    elseif kind == "string" or kind == "number" then
        parts[#parts + 1] = value
    elseif not is_strict and (kind == "nil" or kind == "boolean" or value == host.cjson.null) then
        parts[#parts + 1] = kind == "userdata" and "null" or tostring(value)
    else
        current.bad_argument(position, name, is_nested and "bad data type " .. kind .. " found"
            or "string, number, boolean, nil, ngx.null, or array table expected, but got " .. kind)
    end
end

-- Joins nested lists of strings and numbers. Unless it is strict, nil, booleans and `ngx.null` become words.
function output.flatten(value, position, name, is_strict)
    if type(value) == "string" then return value end
    local parts = {}
    append(parts, value, position, name, is_strict)
    return concat(parts)
end

local function send(kind)
    if scheduler.signal(kind) then return 1 end
    return nil, "nginx output filter error"
end

-- HTTP/1.0 has no chunks, so a reply of unknown length is held back to be given one.
local function is_buffered(task)
    return task.has_output and ngx.req.http_version() == 1 and not ngx.header.content_length and not ngx.is_subrequest
end

local function write(name, ending, ...)
    local task, count, text = need(PRODUCING), select("#", ...), ...
    if task.has_ended then return nil, "seen eof" end
    if count ~= 1 or type(text) ~= "string" then
        local parts, values = {}, { ... }
        for position = 1, count do append(parts, values[position], position, name) end
        text = concat(parts)
    end
    local unsent = check(native.print(text, ending))
    if unsent == HEADER_ONLY then return nil, "header only" end
    task.has_output, task.has_body = true, task.has_body or unsent > 0
    if unsent > MAX_UNSENT and coroutine.isyieldable() then return send(scheduler.FLUSH) end
    return 1
end

local arg = setmetatable({}, {
    __index = function(_, index)
        need(BODY_FILTER, true)
        local is_last = check(native.get_chunk()) == 1
        if index == 2 then return is_last end
        return index == 1 and native.text(1) or nil
    end,
    __newindex = function(_, index, value)
        need(BODY_FILTER)
        if index == 1 then
            local kind = type(value)
            if kind ~= "string" and kind ~= "number" and kind ~= "table" and kind ~= "nil" then
                current.raise("bad chunk data type: " .. kind)
            end
            check(native.set_chunk(output.flatten(value or "", 3, "__newindex", true), nil, 1))
        elseif index == 2 then
            check(native.set_chunk(nil, nil, 2, value and 1 or 0))
        else
            current.raise("bad index: " .. tostring(index))
        end
    end,
})

output.api = arity({
    arg = arg,
    print = function(...) return write("print", "", ...) end,
    say = function(...) return write("say", "\n", ...) end,
    send_headers = function()
        if need(PRODUCING).has_output then return 1 end
        return write("send_headers", "")
    end,
    flush = function(waits)
        local task = need(PRODUCING)
        current.flag_argument(waits, 1, "flush")
        if task.has_ended then return nil, "seen eof" end
        if task.has_output and check(native.print()) == HEADER_ONLY then return nil, "header only" end
        if is_buffered(task) then return nil, "buffering" end
        if not (task.has_body or waits and task.has_output) then return nil, "nothing to flush" end
        return send(scheduler.FLUSH)
    end,
    eof = function()
        local task = need(PRODUCING)
        if task.has_ended then return nil, "seen eof" end
        task.has_ended, task.has_output = true, true
        return send(scheduler.EOF)
    end,
}, {
    { "flush", 0, 1, "attempt to pass %d arguments, but accepted 0 or 1" },
    { "eof", 0, 0, "no argument is expected" },
})

return output
