-- `cjson`, returning nil and a message in place of an error.
return require "gateway.cjson"(true)
