-- lua-zlib's streams. What one inflates is bounded by `lua.max_inflated`.
local current = require "gateway.current"
local native = require "gateway.native"

local RAW, ZLIB, GZIP = 0, 1, 2
local FLUSHES = { none = 0, sync = 1, full = 2, finish = 3 }

-- Streams that were collected unfinished. A finalizer may not call Rust, so the next stream to open closes them.
local abandoned = {}

local function close_abandoned()
    while #abandoned > 0 do native.zlib_close(nil, nil, table.remove(abandoned)) end
end

local function open(deflates, wrapper, level)
    close_abandoned()
    local id = native.zlib_open(nil, nil, deflates, wrapper, level)
    if id ~= id then
        collectgarbage()
        close_abandoned()
        id = current.check(native.zlib_open(nil, nil, deflates, wrapper, level))
    end
    local guard = newproxy(true)
    getmetatable(guard).__gc = function() abandoned[#abandoned + 1] = id end
    return { id = id, guard = guard }
end

local function run(stream, input, flush)
    if stream.has_ended and not input then return "", true end
    local ended = native.zlib_run(input, nil, stream.id, flush)
    local text = native.text(1)
    if ended ~= ended then
        native.zlib_close(nil, nil, stream.id)
        current.raise(text)
    end
    local total_in, total_out = native.number(1), native.number(2)
    stream.has_ended = ended == 1
    if stream.has_ended then native.zlib_close(nil, nil, stream.id) end
    return text, ended == 1, total_in, total_out
end

local function wrapper_of(window_bits)
    return window_bits < 0 and RAW or window_bits > 15 and GZIP or ZLIB
end

local zlib = { BEST_SPEED = 1, BEST_COMPRESSION = 9, _VERSION = "lua-zlib 1.2" }

function zlib.inflate(window_bits)
    local stream
    return function(input)
        input = input and current.string_argument(input, 1, "inflate")
        if not stream then
            if not input or input == "" then return "", false, 0, 0 end
            -- Above 31, zlib tells gzip from its own format by the header.
            local detects = (window_bits or 47) > 31
            stream = open(0, detects and (input:byte() == 0x1f and GZIP or ZLIB) or wrapper_of(window_bits), 0)
        end
        return run(stream, input, FLUSHES.none)
    end
end

function zlib.deflate(level, window_bits)
    if level and (level < -1 or level > 9) then current.raise "InternalError: the level must be from -1 to 9" end
    local stream = open(1, wrapper_of(window_bits or 15), level and level >= 0 and level or 6)
    return function(input, flush)
        local mode = FLUSHES[flush or input and "none" or "finish"]
        if not mode then current.bad_argument(2, "deflate", "invalid option '" .. tostring(flush) .. "'") end
        return run(stream, input and current.string_argument(input, 1, "deflate"), mode)
    end
end

local function checksum(initial, update)
    return function(sum, length)
        sum, length = sum or initial, length or 0
        return function(input)
            if input ~= nil then
                input = current.string_argument(input, 1, "checksum")
                sum, length = update(sum, input), length + #input
            end
            return sum, length
        end
    end
end

zlib.crc32 = checksum(0, function(sum, input) return native.crc32(input, nil, sum) end)

zlib.adler32 = checksum(1, function(sum, input)
    local low, high = sum % 65536, math.floor(sum / 65536)
    for index = 1, #input do
        low = (low + input:byte(index)) % 65521
        high = (high + low) % 65521
    end
    return high * 65536 + low
end)

function zlib.version()
    return 1, 3, 1
end

-- As a C module of Lua 5.1 does, and scripts count on it.
rawset(_G, "zlib", zlib)

return zlib
