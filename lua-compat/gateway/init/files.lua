-- Files and pipes in `init`. Only the first worker opens them, and the others hold /dev/null in their place.
-- One that is still open when `init` ends is then opened for each worker, under the handle that its script has.
local ffi = require "ffi"
local once = require "gateway.init.once"

-- Under names of our own, so that scripts may declare them as they like.
ffi.cdef [[
int beacongate_fileno(void *) asm("fileno");
int beacongate_access(const char *, int) asm("access");
int beacongate_dup2(int, int) asm("dup2");
]]

local C, open, popen, methods = ffi.C, io.open, io.popen, getmetatable(io.stdout)

-- By handle: the `opener`, its `path` and `mode`, and the `key` of the handle's calls.
local opened = setmetatable({}, { __mode = "k" })

-- Collecting a pipe's own handle would wait for its command.
local files = { pipes = {} }

local function open_once(opener, path, mode)
    if type(path) ~= "string" then return opener(path, mode) end
    mode = mode or "r"
    local key, handle = (opener == open and "open " or "popen ") .. mode .. " " .. path, nil
    local ok, problem, code = once.call(key, function()
        local results = table.pack(opener(path, mode))
        handle = results[1]
        return handle ~= nil, unpack(results, 2, results.n)
    end)
    if not ok then return nil, problem, code end
    handle = handle or assert(open("/dev/null", "r+"))
    opened[handle] = { opener = opener, path = path, mode = mode, key = key }
    return handle
end

local function without_handle(handle, first, ...)
    return first == handle or first, ...
end

local function method_once(name)
    return function(method, handle, ...)
        if not opened[handle] or io.type(handle) ~= "file" then return method(handle, ...) end
        return once.call(name .. " " .. opened[handle].key, function(...)
            return without_handle(handle, method(handle, ...))
        end, ...)
    end
end

local function with_handle(handle, first, ...)
    return first == true and handle or first, ...
end

local function close_once(close, handle)
    local results = table.pack(method_once "close"(close, handle))
    if io.type(handle) == "file" then close(handle) end
    return unpack(results, 1, results.n)
end

local function lines(handle, closes, ...)
    local formats = table.pack(...)
    local function unless_ended(first, ...)
        if first == nil and ... then error((...), 2) end
        if first == nil and closes then handle:close() end
        return first, ...
    end
    return function() return unless_ended(handle:read(unpack(formats, 1, formats.n))) end
end

function files.replace()
    once.replace(io, "open", open_once)
    once.replace(io, "popen", open_once)
    for _, name in ipairs { "read", "seek", "flush" } do once.replace(methods, name, method_once(name)) end
    local write_once = method_once "write"
    once.replace(methods, "write", function(write, handle, ...)
        return with_handle(handle, write_once(write, handle, ...))
    end)
    once.replace(methods, "close", close_once)
    once.replace(io, "close", function(close, handle) return close_once(close, handle or io.output()) end)
    once.replace(methods, "lines", function(_, handle, ...) return lines(handle, false, ...) end)
    once.replace(io, "lines", function(original, path, ...)
        if path == nil then return original(path, ...) end
        return lines(assert(io.open(path)), true, ...)
    end)
end

-- Workers share no offset, so those that only write must append, or they would write over each other.
local function reopen(handle, file)
    local mode = file.mode:gsub("b", "")
    local offset = once.call("offset " .. file.key, handle.seek, handle)
    local own
    if mode ~= "r" then handle:flush() end
    if file.opener == popen then
        own = mode == "w" and not once.is_first and assert(popen(file.path, mode))
        files.pipes[#files.pipes + 1] = own or nil
    elseif mode == "w" or not once.is_first then
        own = C.beacongate_access(file.path, 0) == 0
            and open(file.path, mode == "w" and "a" or mode == "w+" and "r+" or mode)
        if not own then ngx.log(ngx.WARN, "init left ", file.path, " open, and it cannot be opened for each worker") end
    end
    if not own then return end
    C.beacongate_dup2(C.beacongate_fileno(own), C.beacongate_fileno(handle))
    if file.opener == open then own:close() end
    if offset then handle:seek("set", offset) end
end

function files.finish()
    -- Closes what scripts have dropped. A handle leaves `opened` one cycle after its finalizer has run.
    collectgarbage()
    collectgarbage()
    local left = opened
    opened = {}
    for handle, file in pairs(left) do
        if io.type(handle) == "file" then reopen(handle, file) end
    end
end

return files
