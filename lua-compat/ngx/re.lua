-- `ngx.re`, on PCRE2. Patterns are always compiled once and to machine code, so `j` and `o` change nothing.
local current = require "gateway.current"
local native = require "gateway.native"

local number, text, sub, band, type = native.number, native.text, string.sub, bit.band, type

local FLAGS = { a = 1, D = 2, i = 4, J = 8, m = 16, s = 32, u = 64, x = 128, d = 256, U = 64 + 512, j = 0, o = 0 }

local function parse_options(options)
    local flags = 0
    for index = 1, options and #options or 0 do
        local letter = sub(options, index, index)
        if not FLAGS[letter] then current.raise(('unknown flag "%s" (flags "%s")'):format(letter, options)) end
        flags = bit.bor(flags, FLAGS[letter])
    end
    return flags
end

-- Returns the count of groups with the whole match, 0 for no match, or nil and a message.
local function search(subject, pattern, flags, offset)
    local count = native.find_match(subject, current.string_argument(pattern, 2, "match"), flags, offset)
    if count ~= count then return nil, text(1) end
    return count
end

-- Of the last match: the bytes before a group, and those up to its end. Both are -1 if it took no part.
local function bounds(group)
    return number(2 * group + 2), number(2 * group + 3)
end

local function captures(subject, count, flags, found)
    found = found or {}
    for group = 0, count - 1 do
        local from, to = bounds(group)
        found[group] = from >= 0 and sub(subject, from + 1, to)
    end
    for index = 1, number(1) do
        local name, value = text(index), found[number(2 * count + 1 + index)]
        if band(flags, FLAGS.D) == 0 then
            found[name] = value
        elseif value then
            found[name] = found[name] or {}
            table.insert(found[name], value)
        end
    end
    return found
end

local function search_from(subject, pattern, flags, context)
    local position = context and context.pos or 1
    local count, message = search(subject, pattern, flags, position > 1 and position - 1 or 0)
    if context and count and count > 0 then context.pos = number(3) + 1 end
    return count, message
end

-- Where to search next. An empty match would be found again, so a character is skipped.
local function next_offset(subject, flags, from, to)
    if to > from then return to end
    repeat to = to + 1 until band(flags, FLAGS.u) == 0 or band(subject:byte(to + 1) or 0, 0xc0) ~= 0x80
    return to
end

local re = {}

function re.match(subject, pattern, options, context, found)
    local flags = parse_options(options)
    subject = tostring(subject)
    local count, message = search_from(subject, pattern, flags, context)
    if not count then return nil, message end
    return count > 0 and captures(subject, count, flags, found) or nil
end

function re.find(subject, pattern, options, context, group)
    local count, message = search_from(tostring(subject), pattern, parse_options(options), context)
    if not count then return nil, nil, message end
    if count == 0 then return nil end
    group = group and group > 0 and group or 0
    if group >= count then return nil, nil, "nth out of bound" end
    local from, to = bounds(group)
    if from < 0 then return nil, nil end
    return from + 1, to
end

function re.gmatch(subject, pattern, options)
    local flags, offset = parse_options(options), 0
    local is_valid, problem = search("", pattern, flags, 0)
    if not is_valid then return nil, problem end
    subject = tostring(subject)
    return function()
        if offset > #subject then return nil end
        local count, message = search(subject, pattern, flags, offset)
        if not count then return nil, message end
        if count == 0 then return nil end
        offset = next_offset(subject, flags, bounds(0))
        return captures(subject, count, flags)
    end
end

-- Turns `$1`, `${1}` and `$$` into a function of the captures.
local function compile_template(template)
    local parts, at = {}, 1
    while at <= #template do
        local plain, after = template:match("^([^$]+)()", at)
        if not plain then plain, after = template:match("^%$(%$)()", at) end
        local group
        if not plain then group, after = template:match("^%$(%d+)()", at) end
        if not after then group, after = template:match("^%${(%d+)}()", at) end
        if not after then return nil end
        parts[#parts + 1], at = plain or tonumber(group), after
    end
    return function(found)
        local filled = {}
        for index, part in ipairs(parts) do
            filled[index] = type(part) == "string" and part or found[part] or ""
        end
        return table.concat(filled)
    end
end

local function replace(subject, pattern, replacement, options, limit)
    local flags, pieces, copied, offset = parse_options(options), {}, 0, 0
    subject = tostring(subject)
    if type(replacement) ~= "function" then
        replacement = compile_template(tostring(replacement))
        if not replacement then return nil, nil, "failed to compile the replacement template" end
    end
    while #pieces < 2 * limit and offset <= #subject do
        local count, message = search(subject, pattern, flags, offset)
        if not count then return nil, nil, message end
        if count == 0 then break end
        local from, to = bounds(0)
        pieces[#pieces + 1] = sub(subject, copied + 1, from)
        pieces[#pieces + 1] = tostring(replacement(captures(subject, count, flags)))
        copied, offset = to, next_offset(subject, flags, from, to)
    end
    return table.concat(pieces) .. sub(subject, copied + 1), #pieces / 2
end

function re.sub(subject, pattern, replacement, options) return replace(subject, pattern, replacement, options, 1) end

function re.gsub(subject, pattern, replacement, options)
    return replace(subject, pattern, replacement, options, math.huge)
end

return { api = { re = re } }
