-- lua-tablepool's API: tables that are used again, by tag.
local clear, new = require "table.clear", require "table.new"

local MAX_IDLE = 200

local tablepool, pools = {}, {}

function tablepool.fetch(tag, array_size, hash_size)
    return pools[tag] and table.remove(pools[tag]) or new(array_size, hash_size)
end

function tablepool.release(tag, released, keeps_contents)
    if not released then error("object empty", 2) end
    local idle = pools[tag] or {}
    pools[tag] = idle
    if #idle >= MAX_IDLE then return end
    if not keeps_contents then clear(setmetatable(released, nil)) end
    idle[#idle + 1] = released
end

return tablepool
