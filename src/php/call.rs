//! One request on a FastCGI connection: the body goes in while the output comes out.

use std::{io, mem};

use bytes::{Bytes, BytesMut};

use super::fastcgi::{self, Record, RequestId};
use super::pool::Lease;
use super::socket::{READ_SIZE, Socket};
use super::{Pool, head};
use crate::request::{FileReader, Hold, Refusal, Reply, timeouts};
use crate::units::KIB;

const MAX_HEAD: usize = 256 * KIB;

pub enum Connection {
    Leased(Lease),
    Passed(Socket),
    /// Another `Call` has taken it over.
    Moved,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Replying,
    /// The script has called `fastcgi_finish_request()`, and runs on.
    Finished,
    Ended,
    /// The worker has died, or does not speak FastCGI.
    Broken,
}

pub struct Call {
    pool: &'static Pool,
    connection: Connection,
    id: RequestId,
    /// Records that are ready to be written, and the rest of the body.
    outgoing: Bytes,
    body: Option<FileReader>,
    received: BytesMut,
    /// Output that followed the header block.
    early_output: Bytes,
    stage: Stage,
    /// Counts `outgoing` and `received`.
    memory: Hold,
}

impl Call {
    /// `opening` is the request up to `body`, or all of it.
    pub fn new(
        pool: &'static Pool,
        connection: Connection,
        id: RequestId,
        opening: Bytes,
        body: Option<FileReader>,
        memory: Hold,
    ) -> Self {
        let (received, early_output) = (BytesMut::new(), Bytes::new());
        Self { pool, connection, id, outgoing: opening, body, received, early_output, stage: Stage::Replying, memory }
    }

    fn stream(connection: &Connection) -> &Socket {
        match connection {
            Connection::Leased(lease) => lease.stream(),
            Connection::Passed(stream) => stream,
            Connection::Moved => unreachable!("a call that has timed out is only dropped"),
        }
    }

    /// Writes the start of the request. If this fails, PHP has seen nothing of it.
    pub async fn begin(&mut self) -> bool {
        let is_begun = Self::stream(&self.connection)
            .write(&self.outgoing)
            .await
            .map(|length| advance(&mut self.outgoing, length))
            .is_ok();
        if let (false, Connection::Leased(lease)) = (is_begun, &self.connection) {
            lease.forget_job();
        }
        is_begun
    }

    pub async fn read_head(&mut self, reply: &mut Reply) -> Result<(), Refusal> {
        let mut output = Bytes::new();
        let length = loop {
            if let Some(length) = head::length(&output) {
                break length;
            }
            if output.len() > MAX_HEAD || self.stage == Stage::Ended {
                return Err(self.fail("the reply has no complete header block within 256 KiB"));
            }
            let more = self.step().await?;
            output = if output.is_empty() { more } else { [output, more].concat().into() };
        };
        let bad_line = |line: &[u8]| self.fail(&format!("the reply has a bad header: {}", line.escape_ascii()));
        head::apply(&output[..length], reply).map_err(bad_line)?;
        // After `fastcgi_finish_request()`, output serves only to push the headers out.
        if self.stage == Stage::Replying {
            self.early_output = output.slice(length..);
        }
        Ok(())
    }

    /// The output that has arrived, without waiting. `has_more` then says whether that was all.
    pub fn take_received(&mut self) -> Result<Bytes, Refusal> {
        let mut output = mem::take(&mut self.early_output);
        while self.has_more()
            && let Some(more) = self.next_received()?
        {
            if !more.is_empty() {
                output = if output.is_empty() { more } else { [output, more].concat().into() };
            }
        }
        Ok(output)
    }

    pub fn has_more(&self) -> bool {
        self.stage == Stage::Replying
    }

    pub fn has_ended(&self) -> bool {
        self.stage == Stage::Ended
    }

    /// Waits for the next record, and returns the output in it, if any.
    pub async fn step(&mut self) -> Result<Bytes, Refusal> {
        loop {
            if let Some(output) = self.next_received()? {
                return Ok(output);
            }
            // No client waits for a script that has finished its reply.
            match self.pool.settings.written.read_timeout.filter(|_| self.has_more()) {
                Some(limit) => timeouts::within(limit, self.transfer()).await.ok_or_else(|| self.time_out())??,
                None => self.transfer().await?,
            }
        }
    }

    /// The script runs on, as if its client had left. It may have yet to read its body, which a task then feeds it.
    #[cold]
    fn time_out(&mut self) -> Refusal {
        self.pool.log.write(b"a script has sent nothing within read_timeout");
        if !self.is_sent() && matches!(self.connection, Connection::Leased(_)) {
            let (connection, memory) = (mem::replace(&mut self.connection, Connection::Moved), self.memory.take());
            let mut heir =
                Self::new(self.pool, connection, self.id, mem::take(&mut self.outgoing), self.body.take(), memory);
            heir.received = mem::take(&mut self.received);
            tokio::task::spawn_local(heir.abandon());
        }
        Refusal::PhpTimeout
    }

    fn next_received(&mut self) -> Result<Option<Bytes>, Refusal> {
        match fastcgi::take_record(&mut self.received, self.id) {
            None => return Ok(None),
            Some(Record::Output(output)) => return Ok(Some(output)),
            Some(Record::Errors(text)) if self.pool.is_finish_signal(&text) => self.stage = Stage::Finished,
            Some(Record::Errors(text)) => self.pool.log.write(&text),
            Some(Record::Invalid) => {
                self.stage = Stage::Broken;
                return Err(self.fail("the reply is not FastCGI, or not to this request"));
            }
            Some(Record::End) => {
                self.stage = Stage::Ended;
                // What is left of the body would be taken for the next request.
                let is_reusable = self.is_sent() && self.received.is_empty();
                if let Connection::Leased(lease) = &mut self.connection {
                    lease.end(is_reusable);
                }
            }
        }
        Ok(Some(Bytes::new()))
    }

    /// Reads and writes at once: a script may print a lot before it reads its input, or never read it.
    async fn transfer(&mut self) -> Result<(), Refusal> {
        if self.is_sent() {
            self.charge();
            let read = Self::stream(&self.connection).read(&mut self.received).await;
            return self.check_read(read);
        }
        // Boxed, because most requests are sent in one write.
        Box::pin(self.read_or_write()).await
    }

    async fn read_or_write(&mut self) -> Result<(), Refusal> {
        if let Some(body) = self.body.as_mut().filter(|_| self.outgoing.is_empty()) {
            let (part, mut records) = (body.next().await?, Vec::new());
            fastcgi::append_body(&mut records, self.id, &part, body.is_done());
            self.outgoing = records.into();
            self.body.take_if(|body| body.is_done());
        }
        self.charge();
        let socket = Self::stream(&self.connection);
        tokio::select! {
            biased;
            written = socket.write(&self.outgoing), if !self.outgoing.is_empty() => match written {
                Ok(length) => advance(&mut self.outgoing, length),
                // PHP may have replied and closed. The read says which.
                Err(_) => (self.outgoing, self.body) = (Bytes::new(), None),
            },
            read = socket.read(&mut self.received) => return self.check_read(read),
        }
        Ok(())
    }

    fn charge(&mut self) {
        self.memory.set(self.outgoing.len() + self.received.capacity().max(READ_SIZE));
    }

    fn check_read(&mut self, read: io::Result<usize>) -> Result<(), Refusal> {
        if read.is_ok_and(|length| length > 0) {
            return Ok(());
        }
        self.stage = Stage::Broken;
        // A pool's own worker is reported when it exits, with the cause.
        Err(match self.connection {
            Connection::Leased(_) => Refusal::PhpFailed,
            _ => self.fail("php-fpm closed the connection"),
        })
    }

    /// Waits for a script that has finished its reply to end.
    pub async fn wait_for_end(mut self) {
        while !self.has_ended() && self.step().await.is_ok() {}
    }

    /// For a reply that nobody wants any more. The script still gets the rest of its body.
    pub async fn abandon(mut self) {
        while self.has_more() && !self.is_sent() && self.transfer().await.is_ok() && self.take_received().is_ok() {}
    }

    fn is_sent(&self) -> bool {
        self.outgoing.is_empty() && self.body.is_none()
    }

    #[cold]
    fn fail(&self, reason: &str) -> Refusal {
        self.pool.log.write(reason.as_bytes());
        Refusal::PhpFailed
    }
}

/// Frees the bytes once all are sent.
fn advance(outgoing: &mut Bytes, sent: usize) {
    *outgoing = outgoing.slice(sent..);
}

/// A call is dropped when its client has gone, and when its thread ends at a stop or reload. Neither may kill the
/// script halfway through its work, unless it would otherwise take part of its body for the whole.
impl Drop for Call {
    fn drop(&mut self) {
        let is_sent = self.is_sent();
        let Connection::Leased(lease) = &mut self.connection else { return };
        match self.stage {
            // The script fails at its next output, as it would under php-fpm.
            Stage::Replying if is_sent => {
                lease.refuse_output(self.id, &mut self.received);
                while !self.has_ended() && self.next_received().is_ok_and(|record| record.is_some()) {}
            }
            Stage::Finished if is_sent => lease.leave_to_owner(self.id, mem::take(&mut self.received)),
            _ => {}
        }
    }
}
