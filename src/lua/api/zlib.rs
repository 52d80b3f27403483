//! The streams under the `zlib` module.

use std::collections::HashMap;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::{Call, DONE, Outcome};
use crate::metrics::{Metric, Tally};

const TOO_LARGE: Metric =
    Metric::new("lua_inflated_too_large_total", "Scripts' zlib streams that were stopped at lua.max_inflated.");
/// A stream holds up to 300 KiB, which Lua's collector knows nothing of.
const MAX_STREAMS: usize = 256;

enum Stream {
    Inflate(Decompress),
    Deflate(Compress),
}

pub struct Streams {
    open: HashMap<u64, Stream>,
    last: u64,
    too_large: Tally,
}

impl Streams {
    pub fn new() -> Self {
        Self { open: HashMap::new(), last: 0, too_large: TOO_LARGE.tally() }
    }
}

/// The numbers are whether to deflate, the wrapper (0 none, 1 zlib, 2 gzip), and the level.
pub fn zlib_open(call: &mut Call) -> Outcome {
    let streams = &mut call.runtime.state.borrow_mut().streams;
    if streams.open.len() >= MAX_STREAMS {
        return Err("too many unfinished zlib streams".into());
    }
    let level = Compression::new((call.numbers[2] as u32).min(9));
    let stream = match (call.numbers[0] != 0.0, call.numbers[1] as u8) {
        (false, 2) => Stream::Inflate(Decompress::new_gzip(15)),
        (false, wrapper) => Stream::Inflate(Decompress::new(wrapper == 1)),
        (true, 2) => Stream::Deflate(Compress::new_gzip(level, 15)),
        (true, wrapper) => Stream::Deflate(Compress::new(level, wrapper == 1)),
    };
    streams.last += 1;
    streams.open.insert(streams.last, stream);
    Ok(streams.last as f64)
}

/// Feeds the string to a stream. The second number is the flush: none, sync, full or finish. Gives the output
/// and the totals in and out, and returns whether the stream has ended.
pub fn zlib_run(call: &mut Call) -> Outcome {
    let streams = &mut call.runtime.state.borrow_mut().streams;
    let stream = streams.open.get_mut(&(call.numbers[0] as u64)).ok_or("IllegalState: the stream is closed")?;
    let flush = [FlushCompress::None, FlushCompress::Sync, FlushCompress::Full, FlushCompress::Finish]
        [call.numbers[1] as usize];
    let totals = |stream: &Stream| match stream {
        Stream::Inflate(stream) => [stream.total_in(), stream.total_out()],
        Stream::Deflate(stream) => [stream.total_in(), stream.total_out()],
    };
    let (start, output) = (totals(stream)[0], &mut call.results.bytes);
    let status = loop {
        output.reserve(16 * 1024);
        let input = &call.text[0][(totals(stream)[0] - start) as usize..];
        let status = match stream {
            Stream::Inflate(stream) => {
                stream.decompress_vec(input, output, FlushDecompress::None).map_err(|e| format!("InvalidInput: {e}"))
            }
            Stream::Deflate(stream) => {
                stream.compress_vec(input, output, flush).map_err(|e| format!("StreamError: {e}"))
            }
        }?;
        let limit = call.runtime.program.settings.max_inflated;
        if matches!(stream, Stream::Inflate(_)) && totals(stream)[1] > limit as u64 {
            // Scripts inflate inside `pcall`, and take any error for a client's bad data.
            streams.too_large.add(1);
            call.runtime.log.write(format!("a zlib stream was stopped at lua.max_inflated, {limit} bytes").as_bytes());
            return Err("InvalidInput: the data inflates to more than lua.max_inflated".into());
        }
        if status == Status::StreamEnd || output.len() < output.capacity() {
            break status;
        }
    };
    call.results.close();
    call.results.numbers.extend(totals(stream).map(|total| total as f64));
    Ok(u8::from(status == Status::StreamEnd).into())
}

pub fn zlib_close(call: &mut Call) -> Outcome {
    call.runtime.state.borrow_mut().streams.open.remove(&(call.numbers[0] as u64));
    DONE
}
