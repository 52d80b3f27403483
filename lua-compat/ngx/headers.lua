-- The headers of the request and of the reply: `ngx.header`, `ngx.resp`, and what `ngx.req` needs.
local args = require "gateway.ngx.args"
local current = require "gateway.current"
local native = require "gateway.native"
local output = require "gateway.ngx.output"

local need, check, REQUEST = current.need, current.check, current.REQUEST
local text, set_header, type, tostring = native.text, native.set_header, type, tostring

local REPLY = 1
local REMOVE, REPLACE, ADD = 0, 1, 2

local headers = { REQUEST = 0 }

local function normalise(name)
    return (name:lower():gsub("_", "-"))
end

local ANY_SPELLING = {
    __index = function(fields, name) return type(name) == "string" and rawget(fields, normalise(name)) or nil end,
}

-- Of a list of values, nginx keeps only the last for these.
local SINGLE = {}
for name in ([[host user-agent referer content-type content-length range authorization connection keep-alive expect
    server date content-encoding location refresh last-modified content-range accept-ranges www-authenticate expires
    etag if-modified-since if-none-match x-real-ip]]):gmatch "%S+" do
    SINGLE[name] = true
end

-- How scripts have spelled the names that they set, by the name in lower case, and the spellings themselves.
local spellings, is_noted, noted = {}, {}, 0
local MAX_NOTED = 1000

local function note_spelling(name)
    if noted == MAX_NOTED then spellings, is_noted, noted = {}, {}, 0 end
    local spelled = name:gsub("_", "-")
    spellings[spelled:lower()], is_noted[name], noted = spelled, true, noted + 1
end

function headers.capitalise(name)
    return (name:gsub("%f[%w]%l", string.upper))
end

-- A name from a raw listing. One that no client has spelled is as a script did, or else as usual.
function headers.spell(name)
    if name:byte() ~= 58 then return name end
    return spellings[name:sub(2)] or headers.capitalise(name:sub(2))
end

function headers.all(side, limit, is_raw)
    local count, fields = check(native.get_headers(nil, nil, side, is_raw and 1 or 0)) / 2, {}
    limit = limit or 100
    local is_cut = limit > 0 and count > limit
    for index = 1, is_cut and limit or count do
        local name = text(2 * index - 1)
        args.add(fields, is_raw and headers.spell(name) or name, text(2 * index))
    end
    if not is_raw then setmetatable(fields, ANY_SPELLING) end
    if is_cut then return fields, "truncated" end
    return fields
end

-- An empty value counts as none.
local function set(side, name, value, adds)
    if not is_noted[name] then note_spelling(name) end
    if type(value) ~= "table" and not adds then
        value = value ~= nil and tostring(value) or ""
        check(set_header(name, value, side, value == "" and REMOVE or REPLACE))
        return
    end
    if not adds then check(set_header(name, nil, side, REMOVE)) end
    local action = SINGLE[normalise(name)] and REPLACE or ADD
    for _, each in ipairs(type(value) == "table" and value or { value }) do
        if each ~= "" then check(set_header(name, tostring(each), side, action)) end
    end
end

function headers.set_in_request(name, value, adds)
    need(REQUEST)
    if name == nil then current.raise "bad 'name' argument: string expected, got nil" end
    set(headers.REQUEST, tostring(name), value, adds)
end

function headers.set_in_reply(name, value, adds)
    local task = need(REQUEST)
    if output.has_sent_headers(task) then
        return ngx.log(ngx.ERR, "attempt to set ngx.header.HEADER after sending out response headers")
    end
    name = tostring(name)
    -- The caller of a subrequest looks its headers up as they were spelled.
    if task.link and normalise(name) ~= "content-type" then
        task.link.spellings[normalise(name)] = name:gsub("_", "-")
    end
    set(REPLY, name, value, adds)
end

local header = setmetatable({}, {
    __index = function(_, name)
        need(REQUEST)
        local count = check(native.get_header(tostring(name), nil, REPLY))
        if count < 2 then return count == 1 and text(1) or nil end
        local values = {}
        for index = 1, count do values[index] = text(index) end
        return values
    end,
    __newindex = function(_, name, value) headers.set_in_reply(name, value) end,
})

headers.api = {
    header = header,
    resp = {
        get_headers = function(limit, is_raw)
            need(REQUEST)
            return headers.all(REPLY, limit, is_raw)
        end,
    },
}

return headers
