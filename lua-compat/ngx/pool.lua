-- A worker's idle cosocket connections, by pool name.
local native = require "gateway.native"

local pool = {}

-- Each is a list of `{ id, uses, expires }`, the most recently used last.
local pools = {}

-- An idle connection that can be read has been closed by its peer, or is out of step with it.
local function is_usable(connection)
    return connection.expires > native.now() and native.receive(nil, nil, connection.id, 1) == -1
end

function pool.put(name, id, uses, seconds, size)
    local idle = pools[name] or { size = size }
    pools[name] = idle
    idle[#idle + 1] = { id = id, uses = uses, expires = seconds > 0 and native.now() + seconds or math.huge }
    if #idle > idle.size then native.close(nil, nil, table.remove(idle, 1).id) end
end

-- Returns a socket and how often it has been reused, or nothing.
function pool.take(name)
    local idle = pools[name]
    while idle and #idle > 0 do
        local connection = table.remove(idle)
        if is_usable(connection) then return connection.id, connection.uses + 1 end
        native.close(nil, nil, connection.id)
    end
end

function pool.sweep()
    for name, idle in pairs(pools) do
        for index = #idle, 1, -1 do
            if not is_usable(idle[index]) then native.close(nil, nil, table.remove(idle, index).id) end
        end
        if #idle == 0 then pools[name] = nil end
    end
end

return pool
