-- `ngx.req`. The body is complete before any handler runs.
local args = require "gateway.ngx.args"
local arity = require "gateway.arity"
local current = require "gateway.current"
local clear = require "table.clear"
local headers = require "gateway.ngx.headers"
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"
local socket = require "gateway.ngx.socket"

local need, check, raise, text = current.need, current.check, current.raise, native.text
local REQUEST, PRODUCING, REWRITE = current.REQUEST, current.PRODUCING, current.set_of "rewrite"
local WITH_TASK, string_argument = current.WITH_TASK, current.string_argument

local METHODS = {
    GET = 2, HEAD = 4, POST = 8, PUT = 16, DELETE = 32, MKCOL = 64, COPY = 128, MOVE = 256, OPTIONS = 512,
    PROPFIND = 1024, PROPPATCH = 2048, LOCK = 4096, UNLOCK = 8192, PATCH = 16384, TRACE = 32768,
}

local function method_name(number)
    for name, known in pairs(METHODS) do
        if known == number then return name end
    end
    raise("unsupported HTTP method: " .. tostring(number))
end

local function variable(name)
    need(REQUEST)
    return check(native.get_variable(name)) > 0 and text(1) or nil
end

local function fact(index)
    need(REQUEST)
    check(native.request_facts())
    return native.number(index)
end

local req = {}

function req.get_method() return variable "request_method" end
function req.http_version() return tonumber(variable("server_protocol"):sub(6)) end
function req.is_internal() return fact(3) == 1 end

-- A timer has no request, and counts from when it first asks.
function req.start_time()
    local task = need(WITH_TASK)
    if bit.band(REQUEST, bit.lshift(1, current.phase)) ~= 0 then return fact(1) end
    task.start_time = task.start_time or ngx.now()
    return task.start_time
end

function req.set_method(method)
    need(REQUEST)
    if type(method) ~= "number" then raise "bad method number" end
    check(native.set_method(method_name(method)))
end

function req.set_uri(path, jumps, is_binary)
    path = string_argument(path, 1, "set_uri")
    if path == "" then raise "attempt to use zero-length uri" end
    local task = need(REQUEST)
    if current.flag_argument(jumps, 2, "set_uri") then need(REWRITE) end
    if not current.flag_argument(is_binary, 3, "set_uri") then
        current.check_bytes(path, "uri", " (maybe you want to set the 'binary' argument?)")
    end
    check(native.set_path(path))
    if jumps then
        task.ctx, task.events = nil, nil
        scheduler.signal(scheduler.REDIRECTED)
    end
end

function req.get_uri_args(limit, fields)
    need(REQUEST)
    if fields then clear(fields) end
    return args.decode(nil, limit, fields)
end

-- Its name in early releases of OpenResty.
req.get_query_args = req.get_uri_args

function req.set_uri_args(query)
    need(REQUEST)
    query = args.query(query, 1, "set_uri_args")
    query = query:gsub("[%c ]", function(char) return ("%%%02X"):format(char:byte()) end)
    check(native.set_variable("args", query, 1))
end

function req.get_headers(limit, is_raw)
    need(REQUEST)
    return headers.all(headers.REQUEST, limit, is_raw)
end

function req.set_header(name, value) headers.set_in_request(name, value) end
function req.clear_header(name) headers.set_in_request(tostring(name)) end

function req.raw_header(without_request_line)
    local lines = { without_request_line and "" or variable "request" .. "\r\n" }
    need(REQUEST)
    for index = 1, check(native.get_headers(nil, nil, 0, 1)), 2 do
        lines[#lines + 1] = headers.spell(text(index)) .. ": " .. text(index + 1) .. "\r\n"
    end
    return table.concat(lines) .. "\r\n"
end

function req.read_body()
    local task = need(PRODUCING)
    local operation = task.has_read_body and 0 or check(native.load_body())
    if operation > 0 then
        check(scheduler.wait(operation))
        task.loaded_body = text(1)
    end
    task.has_read_body = true
end

function req.discard_body()
    local task = need(REQUEST)
    task.has_discarded_body = task.has_discarded_body or not task.has_read_body
end

function req.get_body_file()
    return need(REQUEST).body_file
end

function req.get_body_data(limit)
    local task = need(REQUEST)
    if task.has_discarded_body or task.body_file then return nil end
    local body = task.loaded_body or check(native.get_body()) > 0 and text(1) or nil
    return body and limit and limit > 0 and body:sub(1, limit) or body
end

function req.get_post_args(limit)
    if need(REQUEST).body_file then return nil, "request body in temp file not supported" end
    return args.decode(req.get_body_data() or "", limit)
end

function req.set_body_data(body)
    local task = need(PRODUCING)
    if task.has_discarded_body then raise "request body already discarded asynchronously" end
    check(native.set_body(string_argument(body, 1, "set_body_data")))
    task.loaded_body, task.body_file = nil, nil
end

-- The file is read at once. As in nginx, the body is then to be had by its path only.
function req.set_body_file(path, is_temporary)
    local task = need(PRODUCING)
    path = string_argument(path, 1, "set_body_file")
    local file = io.open(path, "rb") or raise(('open() "%s" failed'):format(path))
    local body = file:read "*a"
    file:close()
    req.set_body_data(body or raise(('read() "%s" failed'):format(path)))
    task.body_file = path
    if current.flag_argument(is_temporary, 2, "set_body_file") then
        task.resources = task.resources or {}
        task.resources[path] = os.remove
    end
end

function req.init_body() need(PRODUCING).new_body = {} end

local function new_body()
    return need(PRODUCING).new_body or raise "request_body not initialized"
end

function req.append_body(part) table.insert(new_body(), string_argument(part, 1, "append_body")) end
function req.finish_body() req.set_body_data(table.concat(new_body())) end

function req.socket(is_raw)
    if is_raw then current.missing "ngx.req.socket(true)"() end
    local task = need(PRODUCING)
    if task.has_read_body then return nil, "request body already exists" end
    if task.has_discarded_body then return nil, "request body discarded" end
    req.read_body()
    local body = req.get_body_data()
    if not body then return nil, "no body" end
    return socket.reading(body)
end

arity(req, {
    { "set_uri", 1, 3, "expecting 1, 2 or 3 arguments but seen %d" },
    { "set_uri_args", 1, 1, "expecting 1 argument but seen %d" },
    { "read_body", 0, 0, "expecting 0 arguments but seen %d" },
    { "discard_body", 0, 0, "expecting 0 arguments but seen %d" },
    { "set_body_data", 1, 1, "expecting 1 arguments but seen %d" },
})

return { api = { req = req }, METHODS = METHODS, method_name = method_name }
