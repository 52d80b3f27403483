//! Takes a script's output as fast as it comes, so that a slow client does not hold a PHP worker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::Notify;

use super::call::Call;
use crate::request::{Buffers, Hold, Refusal, TempFile};
use crate::units::KIB;

/// Beyond this, output waits in a temporary file.
const IN_MEMORY: usize = 128 * KIB;
const FILE_READ: u64 = 16 * KIB as u64;
/// What a piece in memory takes beyond its bytes.
const PIECE_OVERHEAD: usize = 64;

/// A reply whose head has been read, in either protocol.
pub trait Source: 'static {
    fn has_more(&self) -> bool;
    /// Waits for the worker, and returns its output, if any.
    async fn step(&mut self) -> Result<Bytes, Refusal>;
    /// The output that has arrived, without waiting.
    fn take_received(&mut self) -> Result<Bytes, Refusal>;
    /// Waits for a worker that has finished its reply to come free.
    async fn wait_for_end(self);
    /// For a reply that nobody wants any more.
    async fn abandon(self);
}

impl Source for Call {
    fn has_more(&self) -> bool {
        Call::has_more(self)
    }

    async fn step(&mut self) -> Result<Bytes, Refusal> {
        Call::step(self).await
    }

    fn take_received(&mut self) -> Result<Bytes, Refusal> {
        Call::take_received(self)
    }

    async fn wait_for_end(self) {
        Call::wait_for_end(self).await;
    }

    async fn abandon(self) {
        Call::abandon(self).await;
    }
}

enum Piece {
    Memory(Bytes),
    File(std::ops::Range<u64>),
}

struct Queue {
    pieces: VecDeque<Piece>,
    memory: Hold,
    file: Option<TempFile>,
    ending: Option<Result<(), Refusal>>,
    is_abandoned: bool,
}

struct Shared {
    queue: RefCell<Queue>,
    has_more: Notify,
    has_room: Notify,
}

/// The part of a reply's body that was not there yet when its head was.
pub struct Output {
    shared: Rc<Shared>,
    /// Counts the part that is on its way to the client.
    lent: Hold,
}

impl Output {
    #[inline(never)]
    pub fn start(call: impl Source, buffers: &Rc<Buffers>, max_file: usize) -> Self {
        let queue =
            Queue { pieces: VecDeque::new(), memory: buffers.hold(), file: None, ending: None, is_abandoned: false };
        let shared = Rc::new(Shared { queue: RefCell::new(queue), has_more: Notify::new(), has_room: Notify::new() });
        tokio::task::spawn_local(shared.clone().pump(call, max_file as u64));
        Self { shared, lent: buffers.hold() }
    }

    /// The next part, and whether it is the last.
    pub async fn next(&mut self) -> Result<(Bytes, bool), Refusal> {
        self.lent.shrink(self.lent.bytes());
        loop {
            let (piece, file, ending) = {
                let queue = &mut *self.shared.queue.borrow_mut();
                let piece = match queue.pieces.pop_front() {
                    Some(Piece::File(range)) if range.end - range.start > FILE_READ => {
                        queue.pieces.push_front(Piece::File(range.start + FILE_READ..range.end));
                        Some(Piece::File(range.start..range.start + FILE_READ))
                    }
                    piece => piece,
                };
                (piece, queue.file.clone(), queue.ending.filter(|_| queue.pieces.is_empty()))
            };
            let bytes = match (piece, file) {
                (Some(Piece::Memory(bytes)), _) => {
                    self.shared.queue.borrow_mut().memory.shrink(bytes.len() + PIECE_OVERHEAD);
                    bytes
                }
                (Some(Piece::File(range)), Some(file)) => file.read(range).await?,
                _ if let Some(ending) = ending => return ending.map(|()| (Bytes::new(), true)),
                _ => {
                    self.shared.has_more.notified().await;
                    continue;
                }
            };
            self.lent.try_grow(bytes.len(), true);
            self.shared.has_room.notify_one();
            return Ok((bytes, ending == Some(Ok(()))));
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.shared.queue.borrow_mut().is_abandoned = true;
        self.shared.has_room.notify_one();
    }
}

impl Shared {
    async fn pump(self: Rc<Self>, mut call: impl Source, max_file: u64) {
        let mut ending = Ok(());
        while call.has_more() && ending.is_ok() {
            let output = call.step().await.and_then(|first| Ok([first, call.take_received()?]));
            for bytes in output.iter().flatten().filter(|bytes| !bytes.is_empty()) {
                self.push(bytes.clone(), max_file).await;
            }
            if call.has_more() && self.queue.borrow().is_abandoned {
                drop(self);
                return call.abandon().await;
            }
            ending = output.map(drop);
        }
        self.queue.borrow_mut().ending = Some(ending);
        self.has_more.notify_one();
        drop(self);
        if ending.is_ok() {
            call.wait_for_end().await;
        }
    }

    /// With no room in memory or on disk, this waits for the client, and so does the script.
    async fn push(&self, bytes: Bytes, max_file: u64) {
        loop {
            let file = {
                let queue = &mut *self.queue.borrow_mut();
                if queue.is_abandoned {
                    return;
                }
                let is_first = queue.pieces.is_empty();
                let size = bytes.len() + PIECE_OVERHEAD;
                if (is_first || queue.memory.bytes() < IN_MEMORY) && queue.memory.try_grow(size, is_first) {
                    // A slice would keep the whole buffer that it was read into.
                    queue.pieces.push_back(Piece::Memory(Bytes::copy_from_slice(&bytes)));
                    break;
                }
                queue.file.get_or_insert_default().clone()
            };
            if file.length() < max_file
                && let Ok(range) = file.append(bytes.clone()).await
            {
                let pieces = &mut self.queue.borrow_mut().pieces;
                match pieces.back_mut() {
                    Some(Piece::File(last)) => last.end = range.end,
                    _ => pieces.push_back(Piece::File(range)),
                }
                break;
            }
            self.has_room.notified().await;
        }
        self.has_more.notify_one();
    }
}
