-- Makes functions refuse a wrong count of arguments, as those of OpenResty that are written in C do.
local raise, select = require("gateway.current").raise, select

-- Each rule is a function's name, the least and the most arguments, and the message for that count.
return function(functions, rules)
    for _, rule in ipairs(rules) do
        local name, least, most, message = unpack(rule)
        local body = functions[name]
        functions[name] = function(...)
            local count = select("#", ...)
            if count < least or count > most then raise(message:format(count)) end
            return body(...)
        end
    end
    return functions
end
