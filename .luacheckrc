-- LuaJIT is built with Lua 5.2's extensions, as OpenResty's is.
std = "ngx_lua"
read_globals = { table = { fields = { "pack", "unpack" } } }
max_line_length = 120
