-- Whether a table has no key.
return function(items)
    return next(items) == nil
end
