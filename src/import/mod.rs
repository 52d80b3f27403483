//! Translates the configs of nginx and php-fpm into one of the gateway's. What it cannot reproduce, it refuses.
//!
//! `files` reads the config and `directives` sifts it. `servers` makes a site of each server block, `locations` puts
//! its locations in order, and `route` writes each with all that it inherits. A fault is reported and the work goes on,
//! so that one run names them all.

mod access;
mod content;
mod directives;
mod files;
mod fpm;
mod handlers;
mod library;
mod listeners;
mod locations;
mod logs;
mod maps;
mod pcre;
mod php;
mod proxy;
mod quantity;
mod replies;
mod report;
mod route;
mod scope;
mod servers;
mod steps;
mod syntax;
mod table;
mod text;
mod variables;

use std::cell::RefCell;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail};

use files::Files;
use report::Report;
use syntax::Directive;

pub struct Imported {
    pub text: String,
    /// What the operator should read. It is in the text too.
    pub remarks: Vec<String>,
}

/// What all parts of an import share.
struct Import<'a> {
    report: &'a Report,
    main: &'a Directive,
    http: &'a Directive,
    /// Where certificates' paths start.
    folder: &'a Path,
    /// Where other relative paths start.
    prefix: PathBuf,
    is_prefix_assumed: bool,
    variables: variables::Variables<'a>,
    /// The text of all the Lua that the config names, with the modules that it requires.
    scripts: String,
    fpm: Option<Vec<fpm::Pool>>,
    library: RefCell<library::Library>,
    sinks: RefCell<logs::Sinks>,
    pools: RefCell<php::Pools>,
}

/// `prefix` is what nginx is given with `-p`.
pub fn translate(nginx: &Path, php_fpm: Option<&Path>, prefix: Option<&Path>) -> anyhow::Result<Imported> {
    let (files, report) = (Files::open(nginx)?, &Report::default());
    let mut main = files.tree(report);
    directives::sift(&mut main, "main", report);
    let Some(http) = main.children("http").pop().filter(|http| !http.children("server").is_empty()) else {
        stop_if_refused(report)?;
        bail!("{} has no `server` block", nginx.display());
    };
    let folder = files.folder();
    // nginx and OpenResty are built to keep their config in the prefix's `conf`.
    let usual_prefix = folder.parent().filter(|_| folder.ends_with("conf")).unwrap_or(folder);
    let mut import = Import {
        report,
        main: &main,
        http,
        folder,
        prefix: path::absolute(prefix.unwrap_or(usual_prefix)).context("--prefix")?,
        is_prefix_assumed: prefix.is_none(),
        variables: variables::Variables::declared_in(http),
        scripts: String::new(),
        fpm: php_fpm.map(|path| fpm::read(path, report)).transpose()?,
        library: RefCell::default(),
        sinks: RefCell::default(),
        pools: RefCell::default(),
    };
    import.scripts = handlers::all_scripts(&import);

    let (server, sites) = servers::translate(&import);
    let lua = handlers::lua_table(&import);
    let declarations = import.library.borrow().declarations();
    let rest = [Vec::from_iter(declarations), import.pools.take().tables(), import.sinks.take().tables()].concat();
    stop_if_refused(report)?;

    let remarks = report.remarks();
    let title = format!("Imported from {} by `beacongate import`.", files.main.display());
    let head: Vec<_> = [&title].into_iter().chain(&remarks).map(|text| table::comment(text)).collect();
    let tables = [server, vec![lua], sites, rest].concat();
    let body: String = tables.iter().filter(|table| !table.is_empty()).map(ToString::to_string).collect();
    Ok(Imported { text: head.join("#\n") + &body, remarks })
}

fn stop_if_refused(report: &Report) -> anyhow::Result<()> {
    match &report.refusals()[..] {
        [] => Ok(()),
        refusals => bail!("nothing is written, because this cannot be reproduced:\n{}", refusals.join("\n")),
    }
}

impl Import<'_> {
    /// A path that starts at nginx's prefix.
    fn path(&self, written: &str) -> String {
        if self.is_prefix_assumed && !written.starts_with('/') {
            let prefix = self.prefix.display();
            self.report.note(self.http, format!("relative paths start at {prefix}; if nginx's do not, use --prefix"));
        }
        self.prefix.join(written.trim_start_matches("./")).to_string_lossy().into()
    }

    /// The same for a directive's first argument, where the gateway takes no variables.
    fn fixed_path(&self, directive: &Directive) -> String {
        if directive.args[0].contains('$') {
            self.report.refuse(directive, "a path with variables cannot be reproduced");
        }
        self.path(&directive.args[0])
    }
}
