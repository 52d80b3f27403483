-- lua-resty-core's `ngx.re`.
local current = require "gateway.current"

local re = {}

-- As Perl's: a separator's first group is kept, and without a limit the empty fields at the end are not.
function re.split(subject, pattern, options, context, limit, fields)
    subject, fields = tostring(subject), fields or {}
    if type(fields) ~= "table" then current.raise "res is not a table" end
    local start, count = context and context.pos or 1, 0
    local search, cuts = { pos = start }, limit and limit > 0 and limit - 1 or math.huge
    local is_empty = start > #subject
    while cuts > 0 and start <= #subject and search.pos <= #subject + 1 do
        local found, problem = ngx.re.match(subject, pattern, options, search)
        if problem then return nil, problem end
        if not found then break end
        local after = search.pos
        if found[0] ~= "" or after > start then
            count, cuts = count + 1, cuts - 1
            fields[count], start = subject:sub(start, after - #found[0] - 1), after
            if found[1] then count, fields[count + 1] = count + 1, found[1] end
        end
        if found[0] == "" then search.pos = after + 1 end
    end
    if start <= #subject or cuts < math.huge and not is_empty then
        count, fields[count + 1] = count + 1, subject:sub(start)
    else
        while fields[count] == "" do count, fields[count] = count - 1, nil end
    end
    fields[count + 1] = nil
    return fields
end

-- The JIT's stack grows as needed, so there is nothing to set.
function re.opt(name)
    if name ~= "jit_stack_size" then current.raise "unrecognized option name" end
end

return re
