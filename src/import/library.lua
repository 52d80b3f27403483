-- luacheck: globals imported

-- The groups of a match, or an empty table. Named groups become variables.
function imported.match(subject, pattern, flags)
    local groups, why = ngx.re.match(subject, pattern, flags)
    if why then error(why) end
    for name, value in pairs(groups or {}) do
        if type(name) == "string" then ngx.var[name] = value or "" end
    end
    return groups or {}
end

-- A group of the decoded path, escaped again for a query or a redirect if the client had escaped any of it.
function imported.escape(text, is_in_query)
    if not ngx.var.request_uri:find("^[^?]*[%%+]") then return text end
    local unsafe = is_in_query and '[%c "#%%&+;<>?\\^`{|}\127-\255]' or '[%c "#%%?\127-\255]'
    return (text:gsub(unsafe, function(char) return ("%%%02X"):format(char:byte()) end))
end

-- The reply of `empty_gif`
function imported.empty_gif()
    if ngx.var.request_method ~= "GET" and ngx.var.request_method ~= "HEAD" then return ngx.exit(405) end
    ngx.header["Content-Type"] = "image/gif"
    ngx.print(ngx.decode_base64("R0lGODlhAQABAIABAAAAAP///yH5BAEAAAEALAAAAAABAAEAAAICTAEAOw=="))
end

-- "file", "folder" or nil
function imported.kind_of(path)
    local file = io.open(path)
    if not file then return nil end
    local _, is_unreadable = file:read(0)
    file:close()
    return is_unreadable and "folder" or "file"
end

-- Whether the client is in a network, which is given as its address in hex and the length of its prefix.
function imported.is_from(hex, bits)
    local address = ngx.var.binary_remote_addr
    if #hex ~= 2 * #address then return false end
    for index = 1, math.ceil(bits / 8) do
        local differing = bit.bxor(address:byte(index), tonumber(hex:sub(2 * index - 1, 2 * index), 16))
        if bit.rshift(differing, math.max(0, 8 * index - bits)) ~= 0 then return false end
    end
    return true
end

-- Runs a handler's file, which is compiled once.
function imported.run(path)
    imported[path] = imported[path] or assert(loadfile(path))
    return imported[path]()
end

-- Writes a line as `access_log` does, where a route's own `format` cannot.
function imported.log(topic, format, escape)
    local short = { ['"'] = '"', ["\\"] = "\\", ["\b"] = "b", ["\t"] = "t", ["\n"] = "n", ["\f"] = "f", ["\r"] = "r" }
    local function as_json(char) return "\\" .. (short[char] or ("u%04X"):format(char:byte())) end
    local function as_hex(char) return ("\\x%02X"):format(char:byte()) end
    local line = format:gsub("%$({?)([%w_]+)(}?)", function(open, name, close)
        local value = ngx.var[name]
        if escape == "json" then value = value and value:gsub('[%z\1-\31"\\]', as_json) end
        if escape == "default" then value = value and value:gsub('[%c"\\\127-\255]', as_hex) or "-" end
        return (value or "") .. (open == "" and close or "")
    end)
    require("beacongate").emit(topic, line)
end
