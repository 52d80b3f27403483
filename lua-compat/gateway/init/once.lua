-- Makes a call of `init` happen in the first worker only. The others get its results, from `src/lua/api/workers.rs`.
--
-- Calls are matched by a key and then by their order, because `pairs` has another order in each worker.
local buffer = require "string.buffer"
local host = require "gateway.host"
local native = require "gateway.native"

local once = { is_first = host.worker == 0 }

local is_over, originals = false, {}

local function record(key, ...)
    if once.is_first then native.record(key, buffer.encode(table.pack(...))) end
    return ...
end

-- `body` must return plain data. A call that the first worker did not make is made here.
function once.call(key, body, ...)
    if once.is_first or native.replay(key) == 0 then return record(key, body(...)) end
    local results = buffer.decode(native.text(1))
    return unpack(results, 1, results.n)
end

-- Until `init` ends, calls of `owner[name]` go to `replacement`, with the original in front of their arguments.
function once.replace(owner, name, replacement)
    local original = owner[name]
    -- Modules keep functions in locals, so this one outlives `init`.
    local function stand_in(...)
        if is_over then return original(...) end
        return replacement(original, ...)
    end
    owner[name] = stand_in
    originals[#originals + 1] = { owner, name, original, stand_in }
end

function once.finish()
    is_over = true
    for _, entry in ipairs(originals) do
        local owner, name, original, stand_in = unpack(entry)
        if owner[name] == stand_in then owner[name] = original end
    end
    native.end_init(nil, nil, host.workers - host.worker - 1)
end

return once
