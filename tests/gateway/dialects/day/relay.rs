//! A proxy that can lose a reply, so that a client sends again what the gateway has already taken.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::harness::Gateway;

pub struct Relay {
    pub port: u16,
    loses_next: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(gateway: &Gateway) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), loses_next: Arc::default() };
        let (address, loses_next) = (gateway.url().replace("http://", ""), relay.loses_next.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&address) else { return };
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
                let loses_next = loses_next.clone();
                thread::spawn(move || pass_replies(server, client, &loses_next));
            }
        });
        relay
    }

    /// The next 200 reaches its client as a 503 with a blank body.
    pub fn lose_next_reply(&self) {
        self.loses_next.store(true, Ordering::SeqCst);
    }
}

/// The gateway writes a short reply at once, so one read has all of it.
fn pass_replies(mut server: TcpStream, mut client: TcpStream, loses_next: &AtomicBool) -> io::Result<()> {
    let mut buffer = vec![0; 65_536];
    while let length @ 1.. = server.read(&mut buffer)? {
        let reply = &mut buffer[..length];
        if reply.starts_with(b"HTTP/1.1 200") && loses_next.swap(false, Ordering::SeqCst) {
            reply[..12].copy_from_slice(b"HTTP/1.1 503");
            let body = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("a whole head") + 4;
            reply[body..].fill(b' ');
        }
        client.write_all(reply)?;
    }
    client.shutdown(Shutdown::Write)
}
