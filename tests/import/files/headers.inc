add_header X-Frame-Options DENY;
add_header X-Served-For "$host:${arg_n}x" always;
