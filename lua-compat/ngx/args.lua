-- Queries and forms, to and from tables.
local arity = require "gateway.arity"
local current = require "gateway.current"
local native = require "gateway.native"

local text, number, type = native.text, native.number, type

local args = {}

-- A name's second value turns its entry into a list.
function args.add(fields, name, value)
    local known = fields[name]
    if known == nil then
        fields[name] = value
    elseif type(known) == "table" then
        known[#known + 1] = value
    else
        fields[name] = { known, value }
    end
end

-- Without a form, it decodes the request's query.
function args.decode(form, limit, fields)
    local count = current.check(native.decode_args(form, nil, limit or 100, form and 0 or 1))
    fields = fields or {}
    for index = 1, count < 0 and -1 - count or count do
        args.add(fields, text(2 * index - 1), number(index) == 0 or text(2 * index))
    end
    if count < 0 then return fields, "truncated" end
    return fields
end

local function escape(value)
    native.escape_uri(tostring(value))
    return text(1)
end

local function encode_field(parts, name, value)
    local kind = type(value)
    if value == true then
        parts[#parts + 1] = name
    elseif kind == "string" or kind == "number" then
        parts[#parts + 1] = name .. "=" .. escape(value)
    elseif value ~= false then
        current.raise("attempt to use " .. kind .. " as query arg value")
    end
end

function args.encode(fields)
    if type(fields) ~= "table" then current.bad_argument(1, "encode_args", "table expected, got " .. type(fields)) end
    local parts = {}
    for name, value in next, fields do
        if type(name) ~= "string" then current.raise 'attempt to use a non-string key in the "args" option table' end
        for _, each in next, type(value) == "table" and value or { value } do
            encode_field(parts, escape(name), each)
        end
    end
    return table.concat(parts, "&")
end

-- A query that a script gives as text or as a table.
function args.query(value, position, name)
    local kind = type(value)
    if kind == "table" then return args.encode(value) end
    if kind == "string" or kind == "number" then return tostring(value) end
    current.bad_argument(position, name, "string, number, or table expected, but got " .. kind)
end

-- A path and its query, with `more` added to the query.
function args.split_target(target, more)
    local path, query = target:match "^([^?]*)%??(.*)$"
    if more and more ~= "" then query = query == "" and more or query .. "&" .. more end
    return path, query
end

-- nginx sends no request inside itself to a path that is empty, climbs or holds a NUL.
function args.is_safe_path(path)
    path = path:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
    return path ~= "" and not path:find "%z" and not ("/" .. path .. "/"):find("/../", 1, true)
end

args.api = arity({
    encode_args = args.encode,
    decode_args = function(form, limit)
        form = current.string_argument(form, 1, "decode_args")
        return args.decode(form, limit and current.number_argument(limit, 2, "decode_args"))
    end,
}, {
    { "encode_args", 1, 1, "expecting 1 argument but seen %d" },
    { "decode_args", 1, 2, "expecting 1 or 2 arguments but seen %d" },
})

return args
