-- Calls into Rust. `src/lua/boundary.rs` is the other side, and `src/lua/api` says what each function takes.
--
-- A function takes two strings and three numbers, and returns a number: NaN for failure, with the message as the
-- first string. Its other results hold until the next call, so no finalizer may make one.
local ffi = require "ffi"
local host = require "gateway.host"

local entry = ffi.cast(
    "double (*)(uint32_t, const char *, size_t, const char *, size_t, double, double, double)", host.entry)
local window = ffi.cast(
    "struct { const char *bytes; const uint32_t *ends; const double *numbers; double more[2]; } *", host.window)
local ffi_string = ffi.string

local native = {}

for name, index in pairs(host.natives) do
    native[name] = function(a, b, x, y, z)
        a, b = a or "", b or ""
        -- A tail call here would abort traces, until LuaJIT gave up on all these functions at once.
        return (entry(index, a, #a, b, #b, x or 0, y or 0, z or 0))
    end
end

-- The fourth and fifth numbers of the next call.
function native.more(fourth, fifth)
    window.more[0], window.more[1] = fourth, fifth
end

function native.text(index)
    local start = index > 1 and window.ends[index - 2] or 0
    return (ffi_string(window.bytes + start, window.ends[index - 1] - start))
end

function native.number(index)
    return window.numbers[index - 1]
end

return native
