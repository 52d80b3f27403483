-- Makes a new Lua state look like OpenResty's, and returns the functions that Rust calls.
local current = require "gateway.current"
local host = require "gateway.host"
local scheduler = require "gateway.scheduler"

-- luacheck: globals ngx ndk print coroutine os package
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
ndk = require "gateway.ndk"
package.loaded.ndk = ndk
require "gateway.libraries"
-- resty.core declares it, and libraries count on that.
require("ffi").cdef "typedef struct { size_t len; const unsigned char *data; } ngx_str_t;"

-- OpenResty's own settings, and room for the API's tail calls, which count as turns of a loop.
jit.opt.start("maxtrace=8000", "maxrecord=16000", "minstitch=3", "maxmcode=40960", "loopunroll=60")

local pool = require "gateway.ngx.pool"
local timer = require "gateway.ngx.timer"
local chunks, TIMER = host.chunks, #current.phases

-- Workers draw the same numbers in `init`, and their own after it.
if host.has_init then
    local script = chunks[1]
    chunks[1] = function()
        if host.workers > 1 then require "gateway.init"(script) else script() end
        math.randomseed()
    end
else
    math.randomseed()
end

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
