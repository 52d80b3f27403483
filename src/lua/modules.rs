//! The Lua side of the API, embedded from `lua-compat/`.

macro_rules! embed {
    ($($name:literal = $file:literal,)*) => {
        &[$(($name, concat!("@lua-compat/", $file), include_str!(concat!("../../lua-compat/", $file)))),*]
    };
}

/// Each has its name for `require`, its name in errors, and its source.
type Modules = &'static [(&'static str, &'static str, &'static str)];

/// These win over anything on `package_path`.
pub const FIXED: Modules = embed! {
    "gateway.arity" = "gateway/arity.lua",
    "gateway.boot" = "gateway/boot.lua",
    "gateway.current" = "gateway/current.lua",
    "gateway.init" = "gateway/init/init.lua",
    "gateway.init.files" = "gateway/init/files.lua",
    "gateway.init.once" = "gateway/init/once.lua",
    "gateway.libraries" = "gateway/libraries.lua",
    "gateway.native" = "gateway/native.lua",
    "gateway.scheduler" = "gateway/scheduler.lua",
    "gateway.cjson" = "gateway/cjson.lua",
    "gateway.ndk" = "gateway/ndk.lua",
    "gateway.ngx" = "ngx/init.lua",
    "gateway.ngx.args" = "ngx/args.lua",
    "gateway.ngx.capture" = "ngx/capture.lua",
    "gateway.ngx.connection" = "ngx/connection.lua",
    "gateway.ngx.control" = "ngx/control.lua",
    "gateway.ngx.headers" = "ngx/headers.lua",
    "gateway.ngx.output" = "ngx/output.lua",
    "gateway.ngx.re" = "ngx/re.lua",
    "gateway.ngx.reader" = "ngx/reader.lua",
    "gateway.ngx.req" = "ngx/req.lua",
    "gateway.ngx.shared" = "ngx/shared.lua",
    "gateway.ngx.socket" = "ngx/socket.lua",
    "gateway.ngx.pool" = "ngx/pool.lua",
    "gateway.ngx.text" = "ngx/text.lua",
    "gateway.ngx.thread" = "ngx/thread.lua",
    "gateway.ngx.time" = "ngx/time.lua",
    "gateway.ngx.timer" = "ngx/timer.lua",
    "gateway.ngx.var" = "ngx/var.lua",
    "beacongate" = "modules/beacongate.lua",
    "ngx.base64" = "modules/ngx/base64.lua",
    "ngx.errlog" = "modules/ngx/errlog.lua",
    "ngx.process" = "modules/ngx/process.lua",
    "ngx.re" = "modules/ngx/re.lua",
    "ngx.req" = "modules/ngx/req.lua",
    "ngx.resp" = "modules/ngx/resp.lua",
    "ngx.semaphore" = "modules/ngx/semaphore.lua",
    "resty.core.base" = "modules/resty/core/base.lua",
    "resty.kafka.client" = "modules/resty/kafka/client.lua",
    "resty.kafka.producer" = "modules/resty/kafka/producer.lua",
};

/// These are used where the operator's own paths have no such module.
pub const FALLBACK: Modules = embed! {
    "cjson" = "modules/cjson/init.lua",
    "cjson.safe" = "modules/cjson/safe.lua",
    "resty.cookie" = "modules/resty/cookie.lua",
    "resty.logger.socket" = "modules/resty/logger/socket.lua",
    "table.clone" = "modules/table/clone.lua",
    "table.isarray" = "modules/table/isarray.lua",
    "table.isempty" = "modules/table/isempty.lua",
    "table.nkeys" = "modules/table/nkeys.lua",
    "tablepool" = "modules/tablepool.lua",
    "zlib" = "modules/zlib.lua",
};
