-- What the cases know as `t`: turns values and errors into text that is the same on both servers.

local t = {}

local function escape(char)
    return ("\\%03d"):format(char:byte())
end

local function dump(value)
    local kind = type(value)
    if kind == "string" then
        return '"' .. value:gsub("[%c\128-\255]", escape) .. '"'
    elseif kind == "number" then
        return ("%.17g"):format(value)
    elseif value == ngx.null then
        return "null"
    elseif kind ~= "table" then
        return (kind == "boolean" or kind == "nil") and tostring(value) or kind
    end
    local fields = {}
    for key, field in pairs(value) do
        fields[#fields + 1] = (type(key) == "string" and key:gsub("[%c\128-\255]", escape) or "[" .. dump(key) .. "]")
            .. "=" .. dump(field)
    end
    table.sort(fields)
    return "{" .. table.concat(fields, " ") .. "}"
end

-- Keeps a call from being a tail call, which would take the function's name out of its errors.
function t.all(...)
    return ...
end

-- The servers name inline code differently, so an error loses its place.
function t.bare(message)
    if type(message) ~= "string" then
        return message
    end
    return (message:gsub("\nstack traceback:.*", ""):gsub("^[^\n]*:%d+: ", ""))
end

-- Values in the form `nil, "why"` are marked as an error, which the case must have declared.
function t.text(...)
    local first, second, third = ...
    local has_failed = not first and (type(second) == "string" or not second and type(third) == "string")
    local texts = {}
    for index = 1, select("#", ...) do
        local value = select(index, ...)
        texts[index] = dump(has_failed and t.bare(value) or value)
    end
    return (has_failed and "<error> " or "") .. table.concat(texts, ", ")
end

local function outcome(ok, ...)
    return ok and t.text(...) or "<error> raised " .. dump(t.bare((...)))
end

function t.outcome(...)
    return outcome(pcall(...))
end

function t.show(...)
    ngx.say(t.text(...))
end

function t.try(...)
    ngx.say(t.outcome(...))
end

-- For phases that cannot print. The driver fetches the notes after the reply.
function t.note(text)
    assert(ngx.shared.notes:rpush("notes", text))
end

function t.await(condition)
    local deadline = ngx.now() + 20
    while not condition() do
        assert(ngx.now() < deadline, "gave up waiting")
        ngx.sleep(0.002)
    end
end

function t.hand_over_notes()
    local notes = ngx.shared.notes
    t.await(function() return notes:llen("notes") >= tonumber(ngx.var.arg_count) end)
    for _ = 1, notes:llen("notes") do
        ngx.say("note: ", (notes:lpop("notes")))
    end
end

function t.bytes(first, last)
    local chars = {}
    for byte = first, last do
        chars[#chars + 1] = string.char(byte)
    end
    return table.concat(chars)
end

-- Prints what `call` gives for each of `count` texts made of these pieces. The texts are the same on every run.
function t.generated(count, pieces, call)
    local state = 1
    local function below(limit)
        state = state * 48271 % 2147483647
        return state % limit
    end
    for _ = 1, count do
        local parts = {}
        for index = 1, below(9) do parts[index] = pieces[below(#pieces) + 1] end
        local text = table.concat(parts)
        ngx.say(dump(text), " ", dump({ call(text, below) }))
    end
end

function t.sorted(list)
    table.sort(list)
    return list
end

return t
