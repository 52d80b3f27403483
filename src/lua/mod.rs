//! Runs OpenResty scripts: one LuaJIT state per worker, and the Rust side of the `ngx` API.
//!
//! Most of the API is Lua, in `lua-compat/`. It reaches Rust through one FFI entry point (`boundary`), which
//! compiled code calls in a few nanoseconds; `api` has the functions behind it. A handler runs in a coroutine,
//! and whatever has to wait, flush or end the request yields to the loop in `runtime`.

mod api;
mod boot;
mod boundary;
mod cjson;
mod dict;
mod machine;
mod modules;
mod pcre;
mod runtime;
mod scope;
mod settings;
mod topics;
mod watchdog;

pub use dict::Folder as DictFolder;
pub use runtime::{Captured, Runtime, Services, Step, Subrequest};
pub use scope::{Context, Scope};
pub use settings::{Handler, Handlers, Phase, Program, Settings, WrittenHandlers};
