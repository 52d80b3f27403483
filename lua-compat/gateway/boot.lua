-- Makes a new Lua state look like OpenResty's, and returns the functions that Rust calls.
local current = require "gateway.current"
local host = require "gateway.host"
local scheduler = require "gateway.scheduler"

-- luacheck: globals ngx ndk print coroutine table os package
ngx = require "gateway.ngx"
package.loaded.ngx = ngx
print = function(...) ngx.log(ngx.NOTICE, ...) end
-- A write to stderr itself would hold up the worker whenever stderr is stuck.
local file, stderr = getmetatable(io.stderr), io.stderr
local write = file.write
function file:write(...)
    if self ~= stderr then return write(self, ...) end
    ngx.log(ngx.STDERR, (table.concat({ ... }):gsub("\n$", "")))
    return self
end
for name, replacement in pairs(scheduler.coroutine) do coroutine[name] = replacement end
-- It would end every worker's requests, not one process's.
os.exit = current.missing "os.exit"
ndk = setmetatable({}, { __index = function(_, name) current.missing("ndk." .. name)() end })

for _, name in ipairs {
    "balancer", "errlog", "ocsp", "pipe", "process", "semaphore", "ssl", "ssl.clienthello", "ssl.session",
} do
    package.preload["ngx." .. name] = current.missing("ngx." .. name)
end

-- What resty.core would put in place is there already.
table.insert(package.loaders, 1, function(name)
    if name ~= "resty.core" and not name:find("^resty%.core%.") then return nil end
    return function()
        local base = { version = "0.1.25", new_tab = require "table.new", clear_tab = require "table.clear" }
        return setmetatable(base, { __index = function(_, key) current.missing(name .. "." .. key)() end })
    end
end)
table.insert(package.loaders, function(name) return host.fallback[name] end)

for _, name in ipairs { "clone", "isarray", "isempty", "nkeys" } do
    table[name] = host.fallback["table." .. name]()
    host.fallback["table." .. name] = function() return table[name] end
end
-- OpenResty's own settings, and room for the API's tail calls, which count as turns of a loop.
jit.opt.start("maxtrace=8000", "maxrecord=16000", "minstitch=3", "maxmcode=40960", "loopunroll=60")

local pool = require "gateway.ngx.pool"
local timer = require "gateway.ngx.timer"
local chunks, TIMER = host.chunks, #current.phases

return {
    run = function(id, phase, number)
        return scheduler.run(id, phase, phase == TIMER and timer.take(number) or chunks[number])
    end,
    resume = scheduler.resume,
    reclaim = scheduler.reclaim,
    finish = scheduler.finish,
    tick = function()
        pool.sweep()
        return 0
    end,
}
