-- lua-resty-kafka's producer, sending through the journal. Brokers and batching are the sinks' business.
local beacongate = require "beacongate"

local Producer = { _VERSION = "0.20" }
Producer.__index = Producer

function Producer.new(_, _, options)
    return setmetatable({ async = options ~= nil and options.producer_type == "async" }, Producer)
end

-- No offset is known yet, so a synchronous producer answers 0. A message that is kept as a rejected record counts as
-- sent, since a script that tried again would only double it.
function Producer:send(topic, key, message)
    local ok, problem = beacongate.try_emit(topic, message, key, true)
    if ok then return self.async or 0LL end
    -- Many scripts ignore the result.
    require("gateway.native").report("resty.kafka.producer: " .. problem)
    return nil, problem
end

function Producer.flush()
    return true
end

function Producer.offset()
    return 0, {}
end

return Producer
