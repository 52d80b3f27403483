//! Which directives are translated and where, and which are dropped. All others are refused.

use super::report::Report;
use super::syntax::Directive;

const MANY: usize = usize::MAX;

/// Names, the blocks that may hold them, and the fewest and most arguments. `if` is one in a location.
const TRANSLATED: &[(&str, &str, usize, usize)] = &[
    ("http", "main", 0, 0),
    ("user", "main", 1, 2),
    ("worker_processes", "main", 1, 1),
    ("server", "http", 0, 0),
    ("upstream", "http", 1, 1),
    ("map", "http", 2, 2),
    ("geo", "http", 1, 2),
    ("log_format", "http", 2, MANY),
    ("lua_shared_dict", "http", 2, 2),
    ("lua_package_path lua_package_cpath lua_max_pending_timers lua_max_running_timers", "http", 1, 1),
    ("lua_ssl_trusted_certificate", "http server location", 1, 1),
    ("init_by_lua init_worker_by_lua", "http", 1, 1),
    ("listen server_name", "server", 1, MANY),
    ("ssl ssl_certificate ssl_certificate_key merge_slashes underscores_in_headers", "http server", 1, 1),
    ("set_real_ip_from real_ip_header real_ip_recursive", "http server", 1, 1),
    ("location", "server location", 1, 2),
    ("if", "server location", 1, MANY),
    ("limit_except", "location", 1, MANY),
    ("try_files", "server location", 2, MANY),
    ("internal empty_gif", "location", 0, 0),
    ("alias", "location", 1, 1),
    ("proxy_pass fastcgi_pass content_by_lua", "location if", 1, 1),
    ("echo", "location if", 0, MANY),
    ("set", "server server-if location if", 2, 2),
    ("set_by_lua", "server server-if location if", 2, MANY),
    (FILTERS, "server server-if location if", 1, 2),
    ("return", "server server-if location if", 1, 2),
    ("rewrite", "server server-if location if", 2, 3),
    ("break", "server server-if location if", 0, 0),
    ("allow deny", "http server location limit_except", 1, 1),
    ("types", "http server location", 0, 0),
    ("root default_type client_max_body_size gzip charset log_subrequest disable_symlinks", ANY, 1, 1),
    ("rewrite_by_lua access_by_lua header_filter_by_lua body_filter_by_lua log_by_lua", ANY, 1, 1),
    ("index access_log", ANY, 1, MANY),
    ("error_page", ANY, 2, MANY),
    ("expires", ANY, 1, 2),
    ("add_header fastcgi_param", ANY, 2, 3),
    ("fastcgi_read_timeout fastcgi_intercept_errors fastcgi_hide_header", ANY, 1, 1),
    ("proxy_set_header", ANY, 2, 2),
    ("proxy_redirect", ANY, 1, 2),
    ("proxy_connect_timeout proxy_read_timeout proxy_intercept_errors proxy_hide_header", ANY, 1, 1),
    ("proxy_ssl_verify proxy_ssl_trusted_certificate", ANY, 1, 1),
];
const ANY: &str = "http server location if";

/// The directives of the set-misc module that `ndk.set_var` has too.
pub const FILTERS: &str = "set_unescape_uri set_escape_uri set_quote_json_str set_quote_sql_str set_encode_base64 set_decode_base64 \
    set_encode_hex set_decode_hex set_md5 set_sha1";

/// They tune nginx's processes, buffers, caches and connections, or ask for what the gateway does anyway.
const DROPPED: &str = "events pid daemon master_process load_module error_log lock_file pcre_jit timer_resolution \
    thread_pool worker_rlimit_* worker_cpu_affinity worker_priority worker_shutdown_timeout \
    sendfile* tcp_* aio* directio* output_buffers postpone_output read_ahead keepalive_* \
    lingering_* send_timeout reset_timedout_connection client_body_* client_header_* large_client_header_buffers \
    connection_pool_size request_pool_size *_hash_max_size *_hash_bucket_size *_temp_path open_file_cache* \
    open_log_file_cache server_tokens log_not_found rewrite_log uninitialized_variable_warn resolver resolver_timeout \
    absolute_redirect port_in_redirect server_name_in_redirect chunked_transfer_encoding charset_types gzip_* \
    http2 http2_* ssl_protocols ssl_ciphers ssl_prefer_server_ciphers ssl_session_* ssl_dhparam ssl_ecdh_curve \
    ssl_stapling* ssl_trusted_certificate ssl_buffer_size ssl_early_data lua_code_cache lua_need_request_body \
    lua_regex_* lua_socket_log_errors lua_socket_buffer_size lua_socket_pool_size lua_socket_keepalive_timeout \
    lua_ssl_verify_depth lua_malloc_trim lua_load_resty_core echo_read_request_body proxy_http_version proxy_buffer* \
    proxy_request_buffering proxy_send_timeout proxy_next_upstream* proxy_socket_keepalive proxy_ssl_server_name \
    proxy_ssl_protocols proxy_ssl_session_reuse proxy_ssl_verify_depth proxy_cache_bypass *_busy_buffers_size \
    *_temp_file_write_size *_max_temp_file_size fastcgi_buffer* fastcgi_connect_timeout fastcgi_send_timeout \
    fastcgi_keep_conn fastcgi_index limit_req_zone limit_conn_zone";

/// They say what holds here anyway.
const DEFAULTS: &[&str] = &[
    "auth_basic off",
    "autoindex off",
    "etag on",
    "satisfy all",
    "proxy_cache off",
    "fastcgi_cache off",
    "ssl_verify_client off",
    "recursive_error_pages off",
    "ignore_invalid_headers on",
    "lua_check_client_abort off",
];

pub fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| match listed.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => listed == name,
    })
}

/// `access_by_lua` for `access_by_lua_file` and `access_by_lua_block` too.
pub fn family(name: &str) -> &str {
    let short = name.strip_suffix("_file").or(name.strip_suffix("_block"));
    short.filter(|short| short.ends_with("_by_lua")).unwrap_or(name)
}

/// Leaves only directives that can be translated, so that the rest of the import may count on their arguments.
pub fn sift(parent: &mut Directive, context: &str, report: &Report) {
    parent.block.retain_mut(|directive| {
        let name = directive.name.clone();
        let is_default = DEFAULTS.contains(&format!("{name} {}", directive.args.join(" ")).as_str());
        let is_inherited_env = name == "env" && !directive.args.concat().contains('=');
        let is_usual_split = name == "fastcgi_split_path_info" && directive.args.concat().contains(".php)");
        if lists(DROPPED, &name) || is_default || is_inherited_env || is_usual_split {
            report.drop(&name);
            return false;
        }
        let why = match TRANSLATED.iter().find(|(names, ..)| lists(names, family(&name))) {
            None => "the gateway has nothing that does this".to_owned(),
            Some((_, contexts, ..)) if !lists(contexts, context) => format!("cannot be reproduced in `{context}`"),
            Some(&(.., fewest, most)) if !(fewest..=most).contains(&directive.args.len()) => {
                "has the wrong number of arguments".into()
            }
            _ if directive.args.iter().any(|word| word.contains(char::REPLACEMENT_CHARACTER)) => {
                "is not UTF-8; convert the file".into()
            }
            _ => {
                match name.as_str() {
                    "if" if context == "server" => sift(directive, "server-if", report),
                    "http" | "server" | "location" | "if" | "limit_except" => sift(directive, &name, report),
                    _ => {}
                }
                return true;
            }
        };
        report.refuse(directive, why);
        false
    });
}
