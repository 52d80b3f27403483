return { text = function(name) return "hello, " .. (name or "stranger") end }
