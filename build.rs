//! Builds LuaJIT, and exports the symbols that C modules and `ffi.C` look for in the executable.
//!
//! This is here and not in `.cargo/config.toml`, which `cargo install --git` ignores.

#[allow(unsafe_code)]
fn main() {
    // Without this flag a compiled loop never sees the hook that enforces `max_run_time`.
    // SAFETY: a build script has one thread.
    unsafe { std::env::set_var("TARGET_CFLAGS", "-DLUAJIT_ENABLE_CHECKHOOK") };
    let luajit = luajit_src::Build::new().lua52compat(true).debug(false).build();
    println!("cargo::rustc-link-search=native={}", luajit.lib_dir().display());
    println!("cargo::rustc-link-lib=static:+whole-archive=luajit");

    cc::Build::new().file("src/lua/nginx_symbols.c").link_lib_modifier("+whole-archive").compile("nginx_symbols");

    // `RAND_bytes` is that of the OpenSSL that librdkafka brings.
    println!("cargo::rustc-link-arg-bins=-Wl,--undefined=RAND_bytes");
    for symbol in ["lua_*", "luaL_*", "luaJIT_*", "luaopen_*", "ngx_hex_dump", "RAND_bytes"] {
        println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol={symbol}");
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/lua/nginx_symbols.c");
}
