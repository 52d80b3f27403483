ngx.say(require("greeting").text(ngx.var.arg_name), " ", ngx.var.tier, " ", ngx.ctx.seen)
