-- lua-resty-core's `ngx.process`.
local current = require "gateway.current"
local host = require "gateway.host"

return {
    type = function() return ngx.get_phase() == "init" and "master" or "worker" end,
    get_master_pid = function() return host.master_pid end,
    enable_privileged_agent = function() return nil, "a privileged agent is not provided by beacongate" end,
    signal_graceful_exit = current.missing "ngx.process.signal_graceful_exit",
}
