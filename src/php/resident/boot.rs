//! Waits until a new worker has booted its app.

use super::Settings;
use super::context::{Context, Head};
use super::frame::{self, Kind};
use super::pipes::Pipes;
use super::turn::{Event, Fault, Turn};

/// The error says why the worker is of no use, unless its exit will.
pub async fn boot(pipes: &mut Pipes, settings: &Settings) -> Result<(), Option<String>> {
    let booting = async {
        wait_until_ready(Turn::without_request(pipes), pipes).await?;
        match &settings.boot_url {
            Some(url) => fetch(url, pipes).await,
            None => Ok(()),
        }
    };
    match tokio::time::timeout(settings.boot_timeout, booting).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(Fault::Gone)) => Err(None),
        Ok(Err(Fault::Protocol(reason))) => Err(Some(reason)),
        Err(_) => Err(Some("it was not ready within boot_timeout".into())),
    }
}

async fn wait_until_ready(mut turn: Turn, pipes: &mut Pipes) -> Result<(), Fault> {
    let error = std::sync::OnceLock::new();
    let settled = turn.settle(pipes, |text| drop(error.set(String::from_utf8_lossy(text).into_owned()))).await;
    match (error.into_inner(), settled) {
        (Some(text), _) => Err(Fault::Protocol(text)),
        (None, Ok(false)) => Err(Fault::Protocol("it asked to be replaced".into())),
        (None, settled) => settled.map(drop),
    }
}

/// Laravel Octane boots its app only at the first request.
async fn fetch(url: &hyper::Uri, pipes: &mut Pipes) -> Result<(), Fault> {
    let request = frame::request(&Context::get(url).encode(), 0).expect("a URL fits a frame");
    pipes.write_all(&request).await.map_err(|_| Fault::Gone)?;
    let mut turn = Turn::new();
    while turn.has_more() {
        let Event::Frame(frame) = turn.next(pipes).await? else { continue };
        match frame.kind {
            Kind::Reply => match Head::decode(&frame.context).map_err(Fault::Protocol)? {
                head if head.is_interim() => {}
                Head { status: status @ 500.., .. } => {
                    return Err(Fault::Protocol(format!("it answered boot_url with {status}")));
                }
                _ => break,
            },
            Kind::Error => return Err(Fault::Protocol(String::from_utf8_lossy(&frame.context).into())),
            Kind::Pid | Kind::Stop => break,
        }
    }
    wait_until_ready(turn, pipes).await
}
