-- Subrequests: `ngx.location.capture` and `capture_multi`.
local args = require "gateway.ngx.args"
local arity = require "gateway.arity"
local current = require "gateway.current"
local headers = require "gateway.ngx.headers"
local native = require "gateway.native"
local req = require "gateway.ngx.req"
local scheduler = require "gateway.scheduler"

local raise, check, text, number = current.raise, current.check, native.text, native.number
local band, rshift = bit.band, bit.rshift

local TEXT = { string = true, number = true }

local function pack(fields)
    for index, field in ipairs(fields) do
        local size = #field
        fields[index] = string.char(band(size, 255), band(rshift(size, 8), 255), band(rshift(size, 16), 255),
            rshift(size, 24)) .. field
    end
    return table.concat(fields)
end

local function check_option(options, name, kind)
    if options[name] ~= nil and type(options[name]) ~= kind then raise("Bad " .. name .. " option value") end
end

local function check_options(options, index)
    if type(options) ~= "table" then
        raise(("expecting table as the 2nd argument for subrequest %d, but got %s"):format(index, type(options)))
    end
    if not TEXT[type(options.args or "")] and type(options.args) ~= "table" then raise "Bad args option value" end
    if not TEXT[type(options.body or "")] then raise "Bad http request body" end
    if type(options.method or 0) ~= "number" then raise "Bad http request method" end
    if type(options.ctx or {}) ~= "table" then
        raise("Bad ctx option value type " .. type(options.ctx) .. ", expected a Lua table")
    end
    check_option(options, "vars", "table")
    check_option(options, "copy_all_vars", "boolean")
    check_option(options, "share_all_vars", "boolean")
end

-- Checks one subrequest, which errors number from 0, and returns the arguments of `perform`.
local function prepare(index, target, options)
    if target == nil then raise("query argument " .. index .. " expecting one or two arguments") end
    target, options = current.string_argument(target, 1, "capture"), options or {}
    check_options(options, index)
    local path, query = args.split_target(target, options.args and args.query(options.args, 2, "capture"))
    if not args.is_safe_path(path) then raise("unsafe uri in argument #1: " .. target) end
    local method = options.method and req.method_name(options.method) or "GET"
    local fields = { method, path, query }
    for name, value in pairs(options.vars or {}) do
        if type(name) ~= "string" then raise 'attempt to use a non-string key in the "vars" option table' end
        if not TEXT[type(value)] then raise("attempt to use bad variable value type " .. type(value)) end
        fields[#fields + 1], fields[#fields + 2] = name, tostring(value)
    end
    local forwards = options.always_forward_body or method == "POST" or method == "PUT"
    local body = options.body and tostring(options.body) or forwards and current.task.loaded_body or nil
    return pack(fields), options, body and 2 or forwards and 1 or 0, body
end

local function perform(packed, options, body_kind, body)
    local variables = options.share_all_vars and 2 or options.copy_all_vars and 1 or 0
    local operation = check(native.capture(packed, body, body_kind, variables))
    local link = { ctx = options.ctx, spellings = {} }
    scheduler.links[number(1)] = link

    local task = current.task
    task.capturing = task.capturing or {}
    task.capturing[task.running] = true
    local count = scheduler.wait(operation)
    task.capturing[task.running] = nil
    check(count)
    local reply = { status = number(1), truncated = number(2) == 1, body = text(1), header = {} }
    local last_header, changed = number(3), {}
    for index = 2, last_header, 2 do
        args.add(reply.header, link.spellings[text(index)] or headers.capitalise(text(index)), text(index + 1))
    end
    for index = last_header + 1, count, 2 do changed[text(index)] = text(index + 1) end
    for name, value in pairs(changed) do ngx.var[name] = value end
    return reply
end

local location = {}

function location.capture(target, options)
    current.need(current.PRODUCING)
    return perform(prepare(0, target, options))
end

function location.capture_multi(requests)
    current.need(current.PRODUCING)
    if type(requests) ~= "table" then
        current.bad_argument(1, "capture_multi", "table expected, got " .. type(requests))
    end
    if #requests == 0 then raise "at least one subrequest should be specified" end
    local all = {}
    for index, request in ipairs(requests) do
        if type(request) ~= "table" then
            raise(("the query argument %d is not a table, but a %s"):format(index - 1, type(request)))
        end
        all[index] = { prepare(index - 1, request[1], request[2]) }
    end
    for index, prepared in ipairs(all) do all[index] = ngx.thread.spawn(pcall, perform, unpack(prepared)) end
    for index, thread in ipairs(all) do
        local _, ok, reply = ngx.thread.wait(thread)
        all[index] = ok and reply or raise(reply)
    end
    return unpack(all)
end

arity(location, {
    { "capture", 1, 2, "expecting one or two arguments" },
    { "capture_multi", 1, 1, "only one argument is expected, but got %d" },
})

return { api = { location = location } }
