-- The `ngx` table: its constants, its fields that belong to the request, and the functions of the other files.
local current = require "gateway.current"
local host = require "gateway.host"
local native = require "gateway.native"

local need, check, REQUEST = current.need, current.check, current.REQUEST

local ngx = {
    OK = 0, ERROR = -1, AGAIN = -2, DONE = -4, DECLINED = -5, null = host.cjson.null,
    STDERR = 0, EMERG = 1, ALERT = 2, CRIT = 3, ERR = 4, WARN = 5, NOTICE = 6, INFO = 7, DEBUG = 8,
}

for name, number in pairs(require("gateway.ngx.req").METHODS) do ngx["HTTP_" .. name] = number end
for name, status in pairs {
    CONTINUE = 100, SWITCHING_PROTOCOLS = 101, OK = 200, CREATED = 201, ACCEPTED = 202, NO_CONTENT = 204,
    PARTIAL_CONTENT = 206, SPECIAL_RESPONSE = 300, MOVED_PERMANENTLY = 301, MOVED_TEMPORARILY = 302, SEE_OTHER = 303,
    NOT_MODIFIED = 304, TEMPORARY_REDIRECT = 307, PERMANENT_REDIRECT = 308, BAD_REQUEST = 400, UNAUTHORIZED = 401,
    PAYMENT_REQUIRED = 402, FORBIDDEN = 403, NOT_FOUND = 404, NOT_ALLOWED = 405, NOT_ACCEPTABLE = 406,
    REQUEST_TIMEOUT = 408, CONFLICT = 409, GONE = 410, UPGRADE_REQUIRED = 426, TOO_MANY_REQUESTS = 429, CLOSE = 444,
    ILLEGAL = 451, INTERNAL_SERVER_ERROR = 500, NOT_IMPLEMENTED = 501, METHOD_NOT_IMPLEMENTED = 501,
    BAD_GATEWAY = 502, SERVICE_UNAVAILABLE = 503, GATEWAY_TIMEOUT = 504, VERSION_NOT_SUPPORTED = 505,
    INSUFFICIENT_STORAGE = 507,
} do
    ngx["HTTP_" .. name] = status
end

for _, part in ipairs {
    "args", "capture", "control", "headers", "output", "re", "req", "shared", "socket", "text", "thread", "time",
    "timer", "var",
} do
    for name, value in pairs(require("gateway.ngx." .. part).api) do ngx[name] = value end
end

ngx.on_abort = current.missing "ngx.on_abort"
ngx.run_worker_thread = current.missing "ngx.run_worker_thread"

function ngx.get_phase()
    return current.phases[current.phase]
end

-- Libraries compare these versions to choose their features, so they are those of the API that is provided.
ngx.config = {
    subsystem = "http", debug = false, nginx_version = 1022001, ngx_lua_version = 10023,
    prefix = function() return host.prefix end,
    nginx_configure = function() return "" end,
}

local INIT = 1

-- A worker is a thread, whose id serves as its pid. In nginx, `init` runs before there are workers.
ngx.worker = {
    id = function() return current.phase == INIT and 0 or host.worker end,
    count = function() return host.workers end,
    pid = function() return current.phase == INIT and host.pid or host.thread_id end,
    exiting = function() return native.is_exiting() == 1 end,
}

function ngx.worker.pids()
    local pids = {}
    for index = 1, native.worker_pids() do pids[index] = native.number(index) end
    return pids
end

local WITH_TASK, CONTENT = current.WITH_TASK, 5
local has_sent_headers = require("gateway.ngx.output").has_sent_headers

local getters = {
    ctx = function()
        local task = need(WITH_TASK)
        task.ctx = task.ctx or {}
        return task.ctx
    end,
    status = function()
        local task, status = need(REQUEST), check(native.get_status())
        -- It is 0 until a script or the reply has set it.
        return status == 200 and current.phase <= CONTENT and not (task.has_status or task.has_output) and 0 or status
    end,
    headers_sent = function() return has_sent_headers(need(REQUEST)) end,
    is_subrequest = function()
        need(REQUEST)
        check(native.request_facts())
        return native.number(2) > 0
    end,
}

return setmetatable(ngx, {
    __index = function(_, name)
        local get = getters[name]
        if get then return get() end
    end,
    __newindex = function(_, name, value)
        if name == "ctx" then
            if type(value) ~= "table" then current.raise("ctx should be a table while getting a " .. type(value)) end
            need(WITH_TASK).ctx = value
        elseif name ~= "status" then
            rawset(ngx, name, value)
        elseif has_sent_headers(need(REQUEST)) then
            ngx.log(ngx.ERR, "attempt to set ngx.status after sending out response headers")
        else
            check(native.set_status(nil, nil, current.number_argument(value, 3, "__newindex")))
            current.task.has_status = true
        end
    end,
})
