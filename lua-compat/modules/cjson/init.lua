-- JSON, as OpenResty's cjson writes and reads it.
return require "gateway.cjson"(false)
