//! Carries a WebSocket's bytes between a client and an upstream, once HTTP has ended on both connections.

use std::future::poll_fn;
use std::pin::pin;

use tokio::io::{AsyncWriteExt, copy_bidirectional};

use super::connections::Watch;
use super::socket::Socket;
use crate::request::{Activity, Hold, Tunnel};
use crate::units::KIB;

/// A buffer for each direction, and the upstream's connection.
const BUFFERS: usize = 24 * KIB;

/// It counts as an idle connection: `idle_timeout`, a drain and a lack of room all close it.
pub async fn serve(socket: &mut Socket, Tunnel { mut stream, received }: Tunnel, watch: &Watch) {
    socket.release_buffers(b"");
    let mut memory = Hold::on(&watch.link);
    memory.set(BUFFERS);
    watch.is_parked.set(true);
    let mut relay = pin!(async {
        socket.stream.write_all(&received).await?;
        socket.stream.flush().await?;
        stream.write_all(&socket.unread).await?;
        stream.flush().await?;
        copy_bidirectional(&mut socket.stream, &mut stream).await
    });
    let noting_traffic = poll_fn(|context| {
        watch.link.enter(Activity::Idle);
        relay.as_mut().poll(context)
    });
    let _ = watch.unless_ordered(pin!(noting_traffic)).await;
}
