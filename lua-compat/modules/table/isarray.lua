-- Whether all of a table's keys are whole numbers.
return function(items)
    for key in next, items do
        if type(key) ~= "number" or key % 1 ~= 0 then return false end
    end
    return true
end
