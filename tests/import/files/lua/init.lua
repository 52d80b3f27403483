ngx.shared.counts:set("hits", 40)
