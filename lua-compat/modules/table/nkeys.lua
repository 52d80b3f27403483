-- How many keys a table has.
return function(items)
    local count = 0
    for _ in next, items do count = count + 1 end
    return count
end
