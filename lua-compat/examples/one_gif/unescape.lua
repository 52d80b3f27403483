-- The `rewrite` handler of /log: decodes arguments into the variables of the line, as `set_unescape_uri` would.
for _, name in ipairs { "url", "title", "referrer" } do
    ngx.var[name] = ngx.unescape_uri(ngx.var["arg_" .. name] or "")
end
