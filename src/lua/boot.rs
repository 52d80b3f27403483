//! Loads the API and the config's handlers into a new Lua state.

use mlua::Table;

use super::machine::{Entry, Machine};
use super::{Phase, Program, api, boundary, cjson, modules};

/// The functions that `lua-compat/gateway/boot.lua` returns.
pub struct EntryPoints {
    pub run: Entry,
    pub resume: Entry,
    pub reclaim: Entry,
    pub finish: Entry,
    pub tick: Entry,
}

pub fn boot(machine: &Machine, program: &Program, worker: usize, workers: usize) -> mlua::Result<EntryPoints> {
    let (lua, settings) = (machine.lua, &program.settings);
    let compile = |modules: &[(&str, &str, &str)], table: &Table| {
        modules
            .iter()
            .try_for_each(|(name, file, source)| table.set(*name, lua.load(*source).set_name(*file).into_function()?))
    };
    let package: Table = lua.globals().get("package")?;
    package.set("path", settings.package_path.as_str())?;
    package.set("cpath", settings.package_cpath.as_str())?;
    compile(modules::FIXED, &package.get("preload")?)?;

    let (host, fallback) = (lua.create_table()?, lua.create_table()?);
    compile(modules::FALLBACK, &fallback)?;
    let chunks = program.chunks.iter().map(|chunk| lua.load(&chunk.source).set_name(&chunk.name).into_function());
    let [entry, window] = boundary::addresses();
    host.set("entry", entry)?;
    host.set("window", window)?;
    host.set(
        "natives",
        lua.create_table_from(api::NATIVES.iter().enumerate().map(|(index, (name, _))| (*name, index)))?,
    )?;
    host.set("fallback", fallback)?;
    host.set("chunks", chunks.collect::<mlua::Result<Vec<_>>>()?)?;
    host.set("dicts", program.dicts.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>())?;
    host.set("cjson", cjson::functions(lua)?)?;
    host.set("prefix", format!("{}/", program.folder.display()))?;
    host.set("worker", worker)?;
    host.set("workers", workers)?;
    host.set("pid", std::process::id())?;
    host.set("master_pid", std::os::unix::process::parent_id())?;
    host.set("thread_id", api::enlist_worker())?;
    host.set("has_init", program.startup.iter().any(|handler| handler.phase == Phase::Init))?;
    host.set("log_level", settings.log_level as u8)?;
    host.set("max_pending_timers", settings.max_pending_timers)?;
    host.set("max_running_timers", settings.max_running_timers)?;
    lua.register_module("gateway.host", host)?;

    let entries: Table = lua.load("return require 'gateway.boot'").eval()?;
    let entry = |name: &str| machine.entry(entries.get(name)?);
    Ok(EntryPoints {
        run: entry("run")?,
        resume: entry("resume")?,
        reclaim: entry("reclaim")?,
        finish: entry("finish")?,
        tick: entry("tick")?,
    })
}
