//! `beacongate import`

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;

use crate::config::{Config, ConfigText};
use crate::import;
use crate::logging::Stderr;

#[derive(Args)]
pub struct Arguments {
    /// nginx.conf, or a file with the output of `nginx -T`
    #[arg(long, value_name = "FILE")]
    nginx: PathBuf,
    /// php-fpm.conf, or a pool's file. Without it, php-fpm is kept.
    #[arg(long, value_name = "FILE")]
    php_fpm: Option<PathBuf>,
    /// nginx's prefix, where its relative paths start. Default: the config's folder, or the one above `conf`
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
    /// The config to write, which must not exist
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Arguments { nginx, php_fpm, prefix, output }: &Arguments) -> anyhow::Result<()> {
    let imported = import::translate(nginx, php_fpm.as_deref(), prefix.as_deref())?;
    // Not for others to read, because a pool's `env` may hold passwords.
    let file = File::options().write(true).create_new(true).mode(0o640).open(output);
    file.and_then(|mut file| file.write_all(imported.text.as_bytes()))
        .with_context(|| format!("cannot write {} as a new file", output.display()))?;
    imported.remarks.iter().for_each(|remark| Stderr::line(remark));
    // The config may be for another machine, which has the folders and users that this one lacks.
    match ConfigText::read(Some(output)).and_then(|source| Config::parse(&source).map(drop)) {
        Ok(()) => println!("{} is written, and is valid", output.display()),
        Err(error) => println!("{} is written, but `beacongate check` fails here: {error:#}", output.display()),
    }
    Ok(())
}
