//! php-fpm's config: its pools, as the keys of `[php.NAME]`.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexMap;

use super::directives::lists;
use super::report::Report;
use super::syntax::{Directive, Place};
use super::table::{Table, array};
use super::{files, quantity};

const MAX_DEPTH: usize = 5;
const DROPPED: &str = "listen listen.* rlimit_* process.* catch_workers_output decorate_workers_output access.format \
    request_terminate_timeout_track_finished";

pub struct Pool {
    pub name: String,
    /// Each has its value as its one argument.
    settings: Vec<Directive>,
    php_ini: Option<PathBuf>,
}

pub fn read(path: &Path, report: &Report) -> anyhow::Result<Vec<Pool>> {
    let (path, mut pools) = (path::absolute(path)?, Vec::new());
    read_file(&path, 0, &mut pools, report)?;
    pools.retain(|pool| pool.name != "global");
    ensure!(!pools.is_empty(), "{} has no pool", path.display());
    // Debian gives php-fpm a php.ini of its own, which php-cgi would not read.
    let folder = path.ancestors().skip(1).find(|folder| !folder.ends_with("pool.d"));
    let php_ini = folder.map(|folder| folder.join("php.ini")).filter(|file| file.is_file());
    pools.iter_mut().for_each(|pool| pool.php_ini = php_ini.clone());
    Ok(pools)
}

/// The last of `pools` is the section that is open.
fn read_file(path: &Path, depth: usize, pools: &mut Vec<Pool>, report: &Report) -> anyhow::Result<()> {
    ensure!(depth <= MAX_DEPTH, "files include each other in a circle");
    for (index, line) in files::read(path)?.lines().map(str::trim).enumerate() {
        let place = Place { file: path.to_string_lossy().into(), line: index + 1 };
        if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let earlier = pools.iter().position(|pool| pool.name == name).map(|index| pools.remove(index));
            pools.push(earlier.unwrap_or(Pool { name: name.into(), settings: Vec::new(), php_ini: None }));
            continue;
        }
        match (line.split_once('=').map(|(name, value)| (name.trim(), unquote(value.trim()))), pools.last_mut()) {
            (Some(("include", pattern)), _) => {
                // A relative path starts at php-fpm's prefix, which holds `etc`.
                let folder = path.parent().unwrap_or(path);
                let prefix = folder.parent().filter(|_| folder.ends_with("etc")).unwrap_or(folder);
                for file in files::on_disk(&prefix.join(pattern)) {
                    read_file(&file, depth + 1, pools, report).with_context(|| place.to_string())?;
                }
            }
            (Some((name, value)), Some(pool)) => {
                let args = vec![value.replace("$pool", &pool.name)];
                pool.settings.push(Directive { name: name.into(), args, block: Vec::new(), place });
            }
            (Some(_), None) => {}
            (None, _) => report.refuse_at(&place, "a setting such as `name = value` is expected here".into()),
        }
    }
    Ok(())
}

fn unquote(value: &str) -> &str {
    let quoted = ['"', '\''].into_iter().find_map(|mark| Some(value.strip_prefix(mark)?.split_once(mark)?.0));
    quoted.unwrap_or_else(|| value.split(';').next().unwrap_or_default().trim_end())
}

impl Pool {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|setting| setting.name == name).map(|setting| setting.args[0].as_str())
    }

    /// `address` is as nginx writes it.
    pub fn listens_on(&self, address: &str) -> bool {
        let plain = |text: &str| text.replace("/var/run/", "/run/").replace("localhost:", "127.0.0.1:");
        let (own, address) = (plain(self.get("listen").unwrap_or_default()), plain(address));
        let any_port = ["0.0.0.0:", "[::]:", ""].iter().find_map(|any| own.strip_prefix(any)).unwrap_or_default();
        address.trim_start_matches("unix:") == own || address.strip_prefix("127.0.0.1:") == Some(any_port)
    }

    pub fn write(&self, keys: &mut Table, report: &Report) {
        if let Some(file) = &self.php_ini {
            keys.text("php_ini", &file.to_string_lossy());
        }
        let last: IndexMap<_, _> = self.settings.iter().map(|setting| (setting.name.as_str(), setting)).collect();
        let (mut env, mut ini, mut admin_ini) = (Vec::new(), Vec::new(), Vec::new());
        for (name, setting) in last {
            let (value, key) = (&setting.args[0], name.trim_start_matches("pm.").replace('.', "_"));
            if value.contains("${") || name.starts_with("env[") && value.starts_with('$') {
                report.refuse(setting, "reads php-fpm's environment; write the value out");
            }
            match name.strip_suffix(']').and_then(|name| name.split_once('[')) {
                Some(("env", name)) => env.push((name.into(), value.clone())),
                Some(("php_value" | "php_flag", name)) => ini.push((name.into(), ini_value(value))),
                Some(("php_admin_value" | "php_admin_flag", name)) => admin_ini.push((name.into(), ini_value(value))),
                _ if lists("user group pm pm.status_path ping.path ping.response", name) => keys.text(&key, value),
                _ if name == "slowlog" && value.starts_with('/') => keys.text(&key, value),
                _ if lists("pm.max_children pm.*_servers pm.max_spawn_rate pm.max_requests request_*_depth", name) => {
                    match value.parse::<u32>() {
                        Ok(number) => keys.raw(&key, number),
                        Err(error) => report.refuse(setting, error),
                    }
                }
                _ if lists("pm.process_idle_timeout request_*_timeout", name) => {
                    keys.text(&key, &quantity::time(value, setting, report));
                }
                _ if name == "security.limit_extensions" && !value.is_empty() => {
                    keys.raw(
                        "extensions",
                        array(&Vec::from_iter(value.split_whitespace().map(|it| it.trim_matches('.')))),
                    );
                }
                _ if name == "clear_env" && ini_value(value) != "1" => {
                    report.note(setting, "scripts get only the variables in the pool's `env`");
                }
                _ if name == "access.log" => report.note(setting, "is not written; the routes' own logs are"),
                _ if lists(DROPPED, name) || lists("clear_env chdir slowlog", name) => report.drop(name),
                _ => report.refuse(setting, "the gateway has nothing that does this"),
            }
        }
        if self.get("pm.status_path").is_some() {
            // The routes say who may see it.
            keys.raw("status_allow", array(&["0.0.0.0/0", "::/0"]));
        }
        for (key, pairs) in [("env", env), ("ini", ini), ("admin_ini", admin_ini)] {
            keys.pairs(key, &pairs);
        }
    }
}

/// php-fpm reads these words as numbers.
fn ini_value(value: &str) -> String {
    match value.to_ascii_lowercase().as_str() {
        "on" | "yes" | "true" => "1".into(),
        "off" | "no" | "false" => "0".into(),
        _ => value.into(),
    }
}
