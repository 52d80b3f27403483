-- A shallow copy, without the metatable.
return function(original)
    local copy = {}
    for key, value in next, original do copy[key] = value end
    return copy
end
