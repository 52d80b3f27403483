//! How `status` and `tail` reach a running gateway's admin listener.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;

use crate::admin;
use crate::config::{Config, ConfigText};
use crate::logging::printable;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Takes the admin listener's address and token from this file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The admin listener [default: 127.0.0.1:8081]. Its token may be in BEACONGATE_TOKEN
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<SocketAddr>,
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

pub struct Remote {
    address: SocketAddr,
    token: Option<String>,
}

impl Arguments {
    pub fn remote(&self) -> anyhow::Result<Remote> {
        let source = ConfigText::read(self.config.as_deref())?;
        let settings: admin::Settings = Config::table(&source, "admin")?;
        let mut address =
            self.admin.or(settings.listen.first().copied()).with_context(|| format!("{source} has no admin.listen"))?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Ok(Remote { address, token: std::env::var("BEACONGATE_TOKEN").ok().or(settings.token) })
    }
}

impl Remote {
    /// Returns the body. With HTTP/1.0 it is simply all that follows the head.
    pub fn get(&self, target: &str) -> anyhow::Result<impl BufRead + use<>> {
        let Self { address, token } = self;
        let mut stream =
            TcpStream::connect_timeout(address, TIMEOUT).with_context(|| format!("no gateway answers at {address}"))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let authorization =
            token.as_ref().map(|token| format!("Authorization: Bearer {}\r\n", token.trim())).unwrap_or_default();
        stream.write_all(format!("GET {target} HTTP/1.0\r\nHost: {address}\r\n{authorization}\r\n").as_bytes())?;
        let mut reply = BufReader::new(stream);
        let head: Vec<_> =
            reply.by_ref().take(16 << 10).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let status = head.first().and_then(|line| line.split_once(' ')).map_or("nothing", |(_, status)| status);
        if !status.starts_with("200") {
            let mut reason = Vec::new();
            let _ = reply.take(500).read_to_end(&mut reason);
            bail!("{address} answered {}: {}", printable(status.as_bytes()), printable(reason.trim_ascii()));
        }
        Ok(reply)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct OutputClosed;

pub fn print(line: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => Ok(written?),
    }
}
