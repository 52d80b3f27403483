ngx.ctx.seen = "rewritten in " .. ngx.var.zone
if ngx.var.arg_early then return ngx.exit(204) end
