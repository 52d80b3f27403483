//! `[php.NAME]`: a pool, as it is written and as it is run.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};
use smart_default::SmartDefault;
use toml::Value;

use super::pool::Scaling;
use super::script::Layout;
use super::warden::{Plan, WorkerScript};
use super::{form, resident};
use crate::os::Credentials;
use crate::os::opener::Opener;
use crate::units::{self, Invalid, MIB, PeerAddress};

const BOOT_TIMEOUT: Duration = Duration::from_secs(30);
/// The master gives a whole start 60 s.
const MAX_BOOT_TIMEOUT: Duration = Duration::from_secs(55);

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Static,
    Dynamic,
    Ondemand,
}

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Written {
    pub(super) root: Option<PathBuf>,
    #[serde(deserialize_with = "units::one_or_list")]
    #[default(vec!["index.php".into(), "index.html".into()])]
    pub(super) index: Vec<String>,
    pub(super) front_controller: Option<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    #[default(vec!["php".into()])]
    pub(super) extensions: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    pub(super) no_exec: Vec<String>,
    pub(super) follow_symlinks: Option<bool>,
    /// No other script runs.
    pub(super) front_controller_only: bool,
    /// How long a script may stay silent before its client gets 504.
    #[serde(deserialize_with = "unless_zero")]
    #[default(Some(Duration::from_secs(60)))]
    pub(super) read_timeout: Option<Duration>,
    pub(super) fastcgi_params: BTreeMap<String, String>,
    fastcgi_pass: Option<PeerAddress>,
    #[serde(deserialize_with = "units::size")]
    #[default(64 * MIB)]
    pub(super) max_reply_buffer: usize,

    /// The script of a resident worker.
    worker: Option<PathBuf>,
    raw_body: bool,
    #[serde(deserialize_with = "units::optional_size")]
    max_worker_memory: Option<usize>,
    boot_url: Option<String>,
    #[serde(deserialize_with = "units::optional_duration")]
    boot_timeout: Option<Duration>,

    binary: Option<PathBuf>,
    php_ini: Option<PathBuf>,
    user: Option<String>,
    group: Option<String>,
    env: BTreeMap<String, String>,
    ini: BTreeMap<String, Value>,
    admin_ini: BTreeMap<String, Value>,

    #[default(Manager::Dynamic)]
    pm: Manager,
    #[default(8)]
    max_children: usize,
    start_servers: Option<usize>,
    min_spare_servers: Option<usize>,
    max_spare_servers: Option<usize>,
    #[default(32)]
    max_spawn_rate: usize,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(10))]
    process_idle_timeout: Duration,
    /// Zero is no limit.
    pub(super) max_requests: u64,
    #[default(1024)]
    pub(super) max_queue: usize,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(30))]
    pub(super) queue_timeout: Duration,
    #[serde(deserialize_with = "unless_zero")]
    pub(super) request_terminate_timeout: Option<Duration>,
    #[serde(deserialize_with = "unless_zero")]
    pub(super) request_slowlog_timeout: Option<Duration>,
    #[default(20)]
    request_slowlog_trace_depth: usize,
    slowlog: Option<PathBuf>,

    pub(super) status_path: Option<String>,
    pub(super) ping_path: Option<String>,
    #[default("pong")]
    pub(super) ping_response: String,
    #[serde(deserialize_with = "units::networks")]
    #[default(vec!["127.0.0.0/8".parse().expect("a network"), "::1/128".parse().expect("a network")])]
    pub(super) status_allow: Vec<IpNet>,
}

pub struct Settings {
    pub name: String,
    pub layout: Layout,
    pub opener: Opener,
    pub backend: Backend,
    /// For the keys that need no resolving.
    pub written: Written,
}

pub enum Backend {
    Own(Box<Processes>),
    /// An existing php-fpm.
    Pass(PeerAddress),
}

pub struct Processes {
    pub plan: Plan,
    pub scaling: Scaling,
    pub slowlog: Option<PathBuf>,
    pub resident: Option<resident::Settings>,
}

impl Settings {
    pub fn resident(&self) -> Option<&resident::Settings> {
        let Backend::Own(processes) = &self.backend else { return None };
        processes.resident.as_ref()
    }

    /// The file that runs for a script's name.
    pub fn script_file(&self, name: &[u8]) -> PathBuf {
        self.resident().map_or_else(|| self.layout.file(name), |resident| resident.script.clone())
    }
}

impl Written {
    /// The pool runs as `server`, unless it names a user of its own.
    pub fn resolve(mut self, name: &str, folder: &Path, server: &Credentials) -> Result<Settings, Invalid> {
        let layout = self.layout(folder)?;
        for (key, path) in [("status_path", &self.status_path), ("ping_path", &self.ping_path)] {
            Invalid::unless(path.as_ref().is_none_or(|path| path.starts_with('/')), key, "must start with `/`")?;
        }
        let credentials = self.credentials(server)?;
        let resident = self.resident(folder, &credentials)?;
        let backend = match self.fastcgi_pass.take() {
            Some(address) => {
                let is_unset = self.env.is_empty() && self.ini.is_empty() && self.admin_ini.is_empty();
                Invalid::unless(is_unset, "fastcgi_pass", "env, ini and admin_ini are then php-fpm's to set")?;
                Backend::Pass(address.resolve(folder).map_err(|message| Invalid::new("fastcgi_pass", message))?)
            }
            None => Backend::Own(Box::new(Processes {
                plan: self.plan(folder, &credentials)?,
                scaling: self.scaling()?,
                slowlog: self.slowlog.take().map(|path| folder.join(path)),
                resident,
            })),
        };
        Ok(Settings { name: name.into(), layout, opener: Opener::new(&credentials, server), backend, written: self })
    }

    /// Who runs the pool's scripts and reads its files.
    fn credentials(&self, server: &Credentials) -> Result<Credentials, Invalid> {
        let credentials = server.with(self.user.as_deref(), self.group.as_deref())?;
        let message =
            "needs a `user`, such as \"www-data\", or it would run as root; to allow that, say user = \"root\"";
        Invalid::unless(self.user.is_some() || !credentials.is_root(), "", message)?;
        Ok(credentials)
    }

    fn resident(&self, folder: &Path, credentials: &Credentials) -> Result<Option<resident::Settings>, Invalid> {
        let Some(script) = self.worker.as_ref().map(|path| folder.join(path)) else {
            let keys = [
                ("raw_body", self.raw_body),
                ("max_worker_memory", self.max_worker_memory.is_some()),
                ("boot_url", self.boot_url.is_some()),
                ("boot_timeout", self.boot_timeout.is_some()),
            ];
            keys.iter().try_for_each(|(key, is_set)| Invalid::unless(!is_set, key, "needs a `worker`"))?;
            return Ok(None);
        };
        Invalid::unless(script.is_file(), "worker", format!("{} is not a file", script.display()))?;
        Invalid::unless(self.fastcgi_pass.is_none(), "fastcgi_pass", "cannot be used with a `worker`")?;
        Invalid::unless(self.fastcgi_params.is_empty(), "fastcgi_params", "do not reach a `worker`; use `env`")?;
        let absolute = |url: &String| {
            let url = url.parse().ok().filter(|url: &hyper::Uri| matches!(url.scheme_str(), Some("http" | "https")));
            url.ok_or_else(|| Invalid::new("boot_url", "must be a URL such as \"http://localhost/up\""))
        };
        let mut ini = ini_values("ini", &self.ini)?;
        ini.extend(ini_values("admin_ini", &self.admin_ini)?);
        let limit = |name: &str, phps_default| ini.get(name).and_then(|text| text.parse().ok()).unwrap_or(phps_default);
        let boot_timeout = self.boot_timeout.unwrap_or(BOOT_TIMEOUT);
        let is_in_time = !boot_timeout.is_zero() && boot_timeout <= MAX_BOOT_TIMEOUT;
        Invalid::unless(is_in_time, "boot_timeout", "must be more than zero, and at most 55s")?;
        Ok(Some(resident::Settings {
            script,
            forms: form::Rules {
                max_input_vars: limit("max_input_vars", 1000),
                max_file_uploads: limit("max_file_uploads", 20),
                user: credentials.user,
            },
            raw_body: self.raw_body,
            max_memory: self.max_worker_memory.filter(|&limit| limit > 0),
            boot_url: self.boot_url.as_ref().map(absolute).transpose()?,
            boot_timeout,
        }))
    }

    fn plan(&self, folder: &Path, credentials: &Credentials) -> Result<Plan, Invalid> {
        let php_ini = self.php_ini.as_ref().map(|path| folder.join(path));
        Invalid::unless(php_ini.as_ref().is_none_or(|path| path.is_file()), "php_ini", "is not a file")?;
        let is_fit = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
        };
        Invalid::unless(self.env.iter().all(is_fit), "env", "holds a name or value that no environment can")?;
        let (program, package) = if self.worker.is_some() { ("php", "php-cli") } else { ("php-cgi", "php-cgi") };
        Ok(Plan {
            binary: find_program(self.binary.as_deref().unwrap_or(program.as_ref()), package, folder)?,
            worker: self.worker.as_ref().zip(self.root.as_ref()).map(|(file, root)| {
                // The root is the app's public folder.
                let root = folder.join(root);
                WorkerScript { file: folder.join(file), folder: root.parent().unwrap_or(&root).into() }
            }),
            php_ini,
            credentials: credentials.clone(),
            env: self.env.clone(),
            ini: ini_values("ini", &self.ini)?,
            admin_ini: ini_values("admin_ini", &self.admin_ini)?,
            trace_depth: self.request_slowlog_trace_depth,
        })
    }

    fn scaling(&self) -> Result<Scaling, Invalid> {
        let max_children = self.max_children;
        Invalid::unless((1..=10_000).contains(&max_children), "max_children", "must be from 1 to 10000")?;
        Invalid::unless(self.max_spawn_rate > 0, "max_spawn_rate", "must be at least 1")?;
        let min_spare = self.min_spare_servers.unwrap_or(1);
        let max_spare =
            self.max_spare_servers.unwrap_or(3.max(min_spare).max(self.start_servers.unwrap_or(0)).min(max_children));
        let start = self.start_servers.unwrap_or(min_spare.midpoint(max_spare));
        if self.pm == Manager::Dynamic {
            Invalid::unless(
                (1..=max_children).contains(&min_spare),
                "min_spare_servers",
                "must be from 1 to max_children",
            )?;
            let message = "must be from min_spare_servers to max_children";
            Invalid::unless((min_spare..=max_children).contains(&max_spare), "max_spare_servers", message)?;
            let message = "must be from min_spare_servers to max_spare_servers";
            Invalid::unless((min_spare..=max_spare).contains(&start), "start_servers", message)?;
        }
        let (max_spawn_rate, idle_timeout) = (self.max_spawn_rate, self.process_idle_timeout);
        Ok(Scaling { manager: self.pm, max_children, start, min_spare, max_spare, max_spawn_rate, idle_timeout })
    }
}

/// As in php-fpm, a timeout of zero is off.
fn unless_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    units::duration(deserializer).map(|timeout| Some(timeout).filter(|timeout| !timeout.is_zero()))
}

fn find_program(program: &Path, package: &str, folder: &Path) -> Result<PathBuf, Invalid> {
    let search = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin".into());
    let folders =
        if program.components().count() > 1 { vec![folder.into()] } else { std::env::split_paths(&search).collect() };
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    folders.iter().map(|folder: &PathBuf| folder.join(program)).find(is_program).ok_or_else(|| {
        let message = format!(
            "{} is not found; install the package {package} (on Debian: apt-get install {package})",
            program.display()
        );
        Invalid::new("binary", message)
    })
}

fn ini_values(key: &str, table: &BTreeMap<String, Value>) -> Result<BTreeMap<String, String>, Invalid> {
    let values = units::flatten(table).map_err(|invalid| invalid.under(key))?;
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match values.keys().find(|name| !is_name(name)) {
        Some(name) => Err(Invalid::new(format!("{key}.{name}"), "is not the name of a PHP setting")),
        None => Ok(values),
    }
}
