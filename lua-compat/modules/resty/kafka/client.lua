-- lua-resty-kafka's client. Scripts use it to see that a topic exists before they send; it talks to no broker.
local native = require "gateway.native"

local Client = { _VERSION = "0.20" }
Client.__index = Client

function Client.new(_, brokers)
    return setmetatable({ broker_list = brokers or {} }, Client)
end

-- The sink chooses partitions, so a topic appears to have one.
function Client:fetch_metadata(topic)
    local outcome = native.check_kafka_topic(tostring(topic))
    if outcome ~= outcome then return nil, native.text(1) end
    local partition = { id = 0, errcode = 0, leader = 1, replicas = {}, isr = {} }
    return self.broker_list, { num = 1, errcode = 0, [0] = partition }
end

function Client:refresh()
    return self.broker_list, {}
end

return Client
