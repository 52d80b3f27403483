//! The subcommands.

mod drain;
mod import;
mod remote;
mod replay;
mod server;
mod status;
mod tail;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{Config, ConfigText};
use crate::logging;

/// An analytics beacon gateway. With no command it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway in the foreground
    Serve(Serve),
    /// Validate a config without serving
    Check {
        #[arg(short, long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Write a config that behaves as those of nginx and php-fpm do
    Import(import::Arguments),
    /// Show a running gateway's backlog, sinks and pools
    Status(remote::Arguments),
    /// Follow a running gateway's records and refusals
    Tail(tail::Arguments),
    /// Send saved records straight to one sink, each under its own topic
    Replay(replay::Arguments),
    /// Deliver a stopped gateway's journal without serving; exit 0 only when nothing is left
    Drain(drain::Arguments),
    /// The process that the master runs
    #[command(hide = true)]
    Server,
    /// The parent of a PHP pool's processes
    #[command(hide = true)]
    Warden { pool: String },
    /// Opens static files as another user
    #[command(hide = true)]
    Opener,
}

#[derive(Args)]
struct Serve {
    /// Without one: /t.gif, /batch and /beacon.js on 127.0.0.1:8080, admin on 127.0.0.1:8081, records to stdout
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let command = arguments.command.unwrap_or(Command::Serve(arguments.serve));
    let holds_journal = matches!(command, Command::Serve(_) | Command::Server | Command::Drain(_));
    let _queued = match holds_journal.then(logging::Queued::start).transpose() {
        Ok(queued) => queued,
        Err(error) => return fail(&anyhow::Error::new(error).context("cannot start the log's thread")),
    };
    match &command {
        Command::Server | Command::Drain(_) => {}
        // If the config is wrong, the server says how.
        Command::Serve(Serve { config }) => {
            let settings = ConfigText::read(config.as_deref())
                .and_then(|source| Config::table::<logging::Settings>(&source, "log"));
            settings.unwrap_or_default().apply();
        }
        _ => logging::Settings::default().apply(),
    }
    let outcome = match command {
        Command::Status(arguments) => status::run(&arguments),
        Command::Tail(arguments) => tail::run(&arguments),
        Command::Serve(Serve { config }) => crate::master::run(config.as_deref()),
        Command::Server => server::run(),
        Command::Warden { .. } => crate::php::warden::run(),
        Command::Opener => crate::os::opener::run(),
        Command::Import(arguments) => import::run(&arguments),
        Command::Replay(arguments) => replay::run(&arguments),
        Command::Drain(arguments) => drain::run(&arguments),
        Command::Check { config } => ConfigText::read(Some(&config)).and_then(|source| {
            Config::parse(&source)?;
            println!("{source} is valid");
            Ok(())
        }),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the output has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<remote::OutputClosed>().is_some() => ExitCode::SUCCESS,
        Err(error) => fail(&error),
    }
}

fn fail(error: &anyhow::Error) -> ExitCode {
    logging::Stderr::line(&format!("beacongate: {error:#}"));
    ExitCode::FAILURE
}
