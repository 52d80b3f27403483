-- What libraries use of lua-resty-core's `resty.core.base`, without what reaches into nginx.
local current = require "gateway.current"
local ffi = require "ffi"

local BUFFER_SIZE = 4096

local Bytes = ffi.typeof "char[?]"
local buffer, size = Bytes(BUFFER_SIZE), ffi.new "size_t[1]"

local base = {
    version = "0.1.25", new_tab = require "table.new", clear_tab = require "table.clear",
    FFI_OK = 0, FFI_ERROR = -1, FFI_AGAIN = -2, FFI_BUSY = -3, FFI_DONE = -4, FFI_DECLINED = -5,
    get_size_ptr = function() return size end,
    get_string_buf_size = function() return BUFFER_SIZE end,
}

function base.get_string_buf(length, is_own)
    return (is_own or length > BUFFER_SIZE) and Bytes(length) or buffer
end

function base.allows_subsystem(...)
    for _, name in ipairs { ... } do
        if name == "http" then return end
    end
    current.raise "unsupported subsystem: http"
end

return setmetatable(base, { __index = function(_, key) current.missing("resty.core.base." .. key)() end })
