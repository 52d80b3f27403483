//! The signals that the master and the server act on.

use std::io;

use tokio::signal::unix::{self, SignalKind, signal};

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Stop,
    Reload,
    Reopen,
}

pub struct Signals(Vec<(unix::Signal, Signal)>);

impl Signals {
    pub fn new() -> io::Result<Self> {
        let meanings = [
            (SignalKind::terminate(), Signal::Stop),
            (SignalKind::interrupt(), Signal::Stop),
            (SignalKind::quit(), Signal::Stop),
            (SignalKind::hangup(), Signal::Reload),
            (SignalKind::user_defined2(), Signal::Reload),
            (SignalKind::user_defined1(), Signal::Reopen),
        ];
        meanings.into_iter().map(|(kind, meaning)| Ok((signal(kind)?, meaning))).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        self.next_of(|_| true).await
    }

    /// Waits for a stop. Other signals stay pending.
    pub async fn stop(&mut self) {
        self.next_of(|signal| signal == Signal::Stop).await;
    }

    async fn next_of(&mut self, is_wanted: impl Fn(Signal) -> bool) -> Signal {
        std::future::poll_fn(|context| {
            let mut wanted = self.0.iter_mut().filter(|(_, meaning)| is_wanted(*meaning));
            let received =
                wanted.find_map(|(stream, meaning)| stream.poll_recv(context).is_ready().then_some(*meaning));
            received.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}
