//! Builds LuaJIT, and exports the symbols that C modules and `ffi.C` look for in the executable.
//!
//! This is here and not in `.cargo/config.toml`, which `cargo install --git` ignores.

use std::path::Path;
use std::{env, fs};

const OWN_SYMBOLS: &str = "lua_* luaL_* luaJIT_* luaopen_* ngx_hex_dump ngx_atoi ngx_hextoi";

/// Those of the libcrypto that librdkafka brings.
const CRYPTO_SYMBOLS: &str = "ACCESS_* AES_* ASN1_* BASIC_* BIO_* BN_* CMAC_* CRYPTO_* DES_* DH_* DSA_* EC_* ECDH_* \
    ECDSA_* ERR_* EVP_* GENERAL_* HMAC* MD4* MD5* NCONF_* OBJ_* OPENSSL_* OSSL_* OpenSSL_* PEM_* PKCS* RAND_* \
    RIPEMD160* RSA_* SHA* X509* d2i_* i2d_*";

/// The linker takes only the object files that something refers to. These are one function from each of those that
/// scripts use and librdkafka does not.
const CRYPTO_ROOTS: &str = "AES_ecb_encrypt BN_bn2mpi DH_get_1024_160 EC_POINT_bn2point EC_POINT_hex2point \
    EVP_OpenFinal EVP_PKEY_CTX_set_ec_param_enc EVP_SealFinal EVP_VerifyFinal EVP_aes_128_cfb EVP_md_null MD4 MD5 \
    PKCS12_create RIPEMD160 RSA_generate_key X509V3_EXT_print X509_CRL_print X509_REQ_free X509_REQ_set_pubkey";

#[allow(unsafe_code)]
fn main() {
    // Without this flag a compiled loop never sees the hook that enforces `max_run_time`.
    // SAFETY: a build script has one thread.
    unsafe { env::set_var("TARGET_CFLAGS", "-DLUAJIT_ENABLE_CHECKHOOK") };
    let luajit = luajit_src::Build::new().lua52compat(true).debug(false).build();
    println!("cargo::rustc-link-search=native={}", luajit.lib_dir().display());
    println!("cargo::rustc-link-lib=static:+whole-archive=luajit");

    cc::Build::new().file("src/lua/nginx_symbols.c").link_lib_modifier("+whole-archive").compile("nginx_symbols");

    for symbol in CRYPTO_ROOTS.split_whitespace() {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined={symbol}");
    }
    for symbol in OWN_SYMBOLS.split_whitespace().chain(CRYPTO_SYMBOLS.split_whitespace()) {
        println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol={symbol}");
    }
    // Under a version of their own, they cannot take the place of the system's libcrypto in a library that needs it.
    let script = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("crypto.map");
    let symbols: String = CRYPTO_SYMBOLS.split_whitespace().map(|symbol| format!("{symbol}; ")).collect();
    fs::write(&script, format!("BEACONGATE {{ global: {symbols}}};\n")).expect("cannot write to OUT_DIR");
    println!("cargo::rustc-link-arg-bins=-Xlinker");
    println!("cargo::rustc-link-arg-bins=--version-script={}", script.display());

    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/lua/nginx_symbols.c");
}
