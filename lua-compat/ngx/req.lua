-- `ngx.req`. The body is complete before any handler runs, so reading it never waits.
local args = require "gateway.ngx.args"
local current = require "gateway.current"
local headers = require "gateway.ngx.headers"
local native = require "gateway.native"
local scheduler = require "gateway.scheduler"
local socket = require "gateway.ngx.socket"

local need, check, raise, text = current.need, current.check, current.raise, native.text
local REQUEST, PRODUCING, REWRITE = current.REQUEST, current.PRODUCING, current.set_of "rewrite"
local string_argument = current.string_argument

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

local req = { set_body_file = current.missing "ngx.req.set_body_file" }

function req.get_method() return variable "request_method" end
function req.http_version() return tonumber(variable("server_protocol"):sub(6)) end
function req.start_time() return fact(1) end
function req.is_internal() return fact(3) == 1 end

function req.set_method(method)
    need(REQUEST)
    check(native.set_method(method_name(method)))
end

function req.set_uri(path, jumps, is_binary)
    path = string_argument(path, 1, "set_uri")
    if path == "" then raise "attempt to use zero-length uri" end
    local task, unsafe = need(jumps and REWRITE or REQUEST), not is_binary and path:match "[%z\1-\31\127]"
    if unsafe then raise(('unsafe byte "0x%02x" in uri'):format(unsafe:byte())) end
    check(native.set_path(path))
    if jumps then
        task.events = nil
        scheduler.signal(scheduler.REDIRECTED)
    end
end

function req.get_uri_args(limit, fields)
    need(REQUEST)
    return args.decode(nil, limit, fields)
end

function req.set_uri_args(query)
    need(REQUEST)
    check(native.set_variable("args", args.query(query, 1, "set_uri_args"), 1))
end

function req.get_headers(limit, is_raw)
    need(REQUEST)
    return headers.all(headers.REQUEST, limit, is_raw)
end

function req.set_header(name, value)
    need(REQUEST)
    headers.set(headers.REQUEST, string_argument(name, 1, "set_header"), value)
end

function req.clear_header(name)
    req.set_header(string_argument(name, 1, "clear_header"), nil)
end

function req.raw_header(without_request_line)
    local lines = { without_request_line and "" or variable "request" .. "\r\n" }
    need(REQUEST)
    for index = 1, check(native.get_headers()), 2 do
        lines[#lines + 1] = headers.capitalise(text(index)) .. ": " .. text(index + 1) .. "\r\n"
    end
    return table.concat(lines) .. "\r\n"
end

function req.read_body() need(PRODUCING) end
function req.discard_body() need(PRODUCING).has_discarded_body = true end

function req.get_body_file()
    need(REQUEST)
    return nil
end

function req.get_body_data(limit)
    if need(REQUEST).has_discarded_body or check(native.get_body()) == 0 then return nil end
    return limit and limit > 0 and text(1):sub(1, limit) or text(1)
end

function req.get_post_args(limit)
    return args.decode(req.get_body_data() or "", limit)
end

function req.set_body_data(body)
    if need(PRODUCING).has_discarded_body then raise "request body already discarded asynchronously" end
    check(native.set_body(string_argument(body, 1, "set_body_data")))
end

function req.init_body() need(PRODUCING).new_body = {} end

local function new_body()
    return need(PRODUCING).new_body or raise "request_body not initialized"
end

function req.append_body(part) table.insert(new_body(), string_argument(part, 1, "append_body")) end
function req.finish_body() req.set_body_data(table.concat(new_body())) end

function req.socket(is_raw)
    if is_raw then current.missing "ngx.req.socket(true)"() end
    need(PRODUCING)
    local body = req.get_body_data()
    if not body then return nil, "no body" end
    return socket.reading(body)
end

return { api = { req = req }, METHODS = METHODS, method_name = method_name }
