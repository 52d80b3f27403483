-- Finds a request's events. Each function returns a list of JSON texts, or nil, a status and the reason.
local zlib = require "zlib"

local json = require("cjson.safe").new()
json.decode_invalid_numbers(false)
json.decode_max_depth(32)

-- With the rest of its record, the largest event fits rsyslog's default message size.
local MAX_EVENT, MAX_EVENTS, MAX_INFLATED = 4096, 500, 2 * 1024 * 1024
-- A slice inflates to about 1 MiB at most, so a bomb is noticed early.
local SLICE = 1024
local BAD, TOO_LARGE = 400, 413

-- cjson alone lets through broken UTF-8, control bytes, and numbers such as `1.` and `-.5`.
local function is_object(text)
    if not ngx.re.find(text, [[\A\{[^\x00-\x1f]*\z]], "jou") or not json.decode(text) then return false end
    local without_strings = text:gsub("\\.", ""):gsub('"[^"]*"', "")
    return not (without_strings:find "%.%D" or without_strings:find "%D%.")
end

-- An event stays the text that was sent, because encoding it again would round its large numbers.
local function checked(texts)
    if #texts == 0 then return nil, BAD, "no events" end
    for index, text in ipairs(texts) do
        if #text > MAX_EVENT then return nil, TOO_LARGE, "event " .. index .. " is too large" end
        if not is_object(text) then return nil, BAD, "event " .. index .. " is not a JSON object" end
    end
    return texts
end

local function read_body()
    ngx.req.read_body()
    local path = ngx.req.get_body_file()
    if not path then return ngx.req.get_body_data() or "" end
    local file = assert(io.open(path, "rb"))
    local body = file:read "*a"
    file:close()
    return body
end

local function gunzip(body)
    local inflate, parts = zlib.inflate(), {}
    for start = 1, #body, SLICE do
        local ok, part, has_ended, bytes_in, bytes_out = pcall(inflate, body:sub(start, start + SLICE - 1))
        if not ok or has_ended and bytes_in < #body then break end
        if bytes_out > MAX_INFLATED then return nil, TOO_LARGE, "the batch is too large" end
        parts[#parts + 1] = part
        if has_ended then return table.concat(parts) end
    end
    return nil, BAD, "broken gzip"
end

local events = {}

-- One event, in the argument `d`.
function events.of_pixel()
    local text = ngx.var.arg_d
    return checked { text and ngx.unescape_uri(text) }
end

-- One event on each line. Gzip is known by its first bytes, because `sendBeacon` cannot set `Content-Encoding`.
function events.of_batch()
    local body = read_body()
    if body:sub(1, 2) == "\31\139" then
        local inflated, status, reason = gunzip(body)
        if not inflated then return nil, status, reason end
        body = inflated
    end
    local texts = {}
    for line in body:gmatch "[^\r\n]+" do
        if #texts == MAX_EVENTS then return nil, TOO_LARGE, "too many events" end
        texts[#texts + 1] = line
    end
    return checked(texts)
end

return events
