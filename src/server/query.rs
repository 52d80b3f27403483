//! Keeps a request's query from hyper, which would check it a byte at a time. It is most of a pixel's head, and
//! the request reads it from its own copy of that.

use crate::record::plain_length_before;

/// hyper refuses a longer target.
const MAX_TARGET: usize = u16::MAX as usize - 1;
const DELETE: u8 = 0x7f;

/// `start` is the start of a head. Returns its new length. A target that hyper may have to refuse is left whole.
pub fn cut_out(start: &mut [u8]) -> usize {
    let Some((mark, end)) = find(start) else { return start.len() };
    start.copy_within(end.., mark);
    start.len() - (end - mark)
}

/// The places of the `?`, and of the space that ends the target.
fn find(head: &[u8]) -> Option<(usize, usize)> {
    let start = head.iter().position(|&byte| byte == b' ')? + 1;
    let length = plain_length_before(&head[start..], [b' ', DELETE]);
    let (target, after) = head[start..].split_at(length);
    if !(target.starts_with(b"/") && after.starts_with(b" ") && length <= MAX_TARGET) {
        return None;
    }
    Some((start + target.iter().position(|&byte| byte == b'?')?, start + length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest(start: &[u8]) -> Vec<u8> {
        let mut rest = start.to_vec();
        let length = cut_out(&mut rest);
        rest[..length].to_vec()
    }

    #[test]
    fn any_byte_of_a_query_is_cut_out_or_left_for_hyper_to_judge() {
        for (place, byte) in (0..40).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut query = [b'a'; 40];
            query[place] = byte;
            let head = [b"GET /t.gif?", &query[..], b" HTTP/1.1\r\nA: ?b c\r\n\r\n"].concat();
            let expected = match byte {
                b' ' => [b"GET /t.gif", &head[11 + place..]].concat(),
                ..b' ' | DELETE | b'"' | b'\\' => head.clone(),
                _ => b"GET /t.gif HTTP/1.1\r\nA: ?b c\r\n\r\n".to_vec(),
            };
            assert_eq!(rest(&head), expected, "{}", head.escape_ascii());
        }
    }

    #[test]
    fn a_target_that_is_unfinished_too_long_or_no_path_stays_whole() {
        let of_length = |length: usize| format!("GET /?{} HTTP/1.1\r\n", "a".repeat(length - 2));
        assert_eq!(rest(of_length(MAX_TARGET).as_bytes()), b"GET / HTTP/1.1\r\n");
        for start in
            ["GET /a?b", "GET http://a/?b HTTP/1.1\r\n", "GET /a\r\nB: ?c d", "GET ", &of_length(MAX_TARGET + 1)]
        {
            assert_eq!(rest(start.as_bytes()), start.as_bytes());
        }
    }
}
