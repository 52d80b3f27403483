//! Cuts output at line ends, because a pipe keeps a write in one piece only up to `PIPE_BUF` bytes.

/// Runs of whole lines of up to `most` bytes. A longer line is a chunk by itself.
pub fn line_chunks(mut lines: &[u8], most: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let last = lines.len().checked_sub(1)?;
        let end = memchr::memrchr(b'\n', &lines[..most.min(lines.len())]).or_else(|| memchr::memchr(b'\n', lines));
        lines.split_off(..=end.unwrap_or(last))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn chunks_end_at_line_ends_and_pass_the_bound_only_for_one_long_line() {
        let chunks: Vec<_> = super::line_chunks(b"a\nb\nc\nde\nlonger\nf\nrest", 4).collect();
        assert_eq!(chunks, [&b"a\nb\n"[..], b"c\n", b"de\n", b"longer\n", b"f\n", b"rest"]);
    }
}
