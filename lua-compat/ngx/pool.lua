-- A worker's pools of cosocket connections: the idle ones, and the queue of those who wait for a place.
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"

local DEFAULT_SIZE = 30

local pool = {}

-- By name. `idle` has the most recently used connection last, and `busy` counts the tickets that have a place.
local pools = {}

local function get(name, size, backlog)
    pools[name] = pools[name] or { size = size or DEFAULT_SIZE, backlog = backlog, idle = {}, queue = {}, busy = 0 }
    return pools[name]
end

-- An idle connection that can be read has been closed by its peer, or is out of step with it.
local function is_usable(connection)
    return connection.expires > native.now() and native.receive(nil, nil, connection.id, 1) == -1
end

function pool.put(name, id, uses, seconds, size)
    local own = get(name, size)
    table.insert(own.idle, { id = id, uses = uses, expires = seconds > 0 and native.now() + seconds or math.huge })
    if #own.idle > own.size then native.close(nil, nil, table.remove(own.idle, 1).id) end
end

-- Returns a socket and how often it has been reused, or nothing.
function pool.take(name)
    local idle = pools[name] and pools[name].idle
    while idle and #idle > 0 do
        local connection = table.remove(idle)
        if is_usable(connection) then return connection.id, connection.uses + 1 end
        native.close(nil, nil, connection.id)
    end
end

-- Returns a ticket, which must be given back, and nothing for a pool that does not exist yet.
function pool.join(name, size, backlog)
    local own = pools[name] or (size or backlog) and get(name, size, backlog)
    if not own then return nil end
    local ticket = { pool = own, number = native.new_waiter(), has_place = not own.backlog or own.busy < own.size }
    if ticket.has_place then
        own.busy = own.busy + 1
    elseif #own.queue < own.backlog then
        table.insert(own.queue, ticket)
    else
        return nil, "too many waiting connect operations"
    end
    return ticket
end

-- Returns whether the ticket got a place in time.
function pool.await(ticket, seconds)
    if not ticket.has_place then scheduler.wait(native.await_call(nil, nil, ticket.number, seconds)) end
    return ticket.has_place
end

function pool.leave(ticket)
    local own = ticket.pool
    if not ticket.has_place then
        for index, waiting in ipairs(own.queue) do
            if waiting == ticket then table.remove(own.queue, index) end
        end
    elseif own.queue[1] then
        own.queue[1].has_place = true
        native.call_waiter(nil, nil, table.remove(own.queue, 1).number)
    else
        own.busy = own.busy - 1
    end
end

function pool.sweep()
    for name, own in pairs(pools) do
        for index = #own.idle, 1, -1 do
            if not is_usable(own.idle[index]) then native.close(nil, nil, table.remove(own.idle, index).id) end
        end
        if #own.idle == 0 and own.busy == 0 then pools[name] = nil end
    end
end

return pool
