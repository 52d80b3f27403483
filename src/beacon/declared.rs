//! What a request's headers say of its body. They are often wrong, so they are asked only where the bytes do not tell.

use std::borrow::Cow;
use std::convert::Infallible;

use bytes::Bytes;
use encoding_rs::Encoding;
use futures_util::{FutureExt, stream};
use mime::Mime;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

/// The values of `Content-Type` and `Content-Encoding`.
#[derive(Clone, Copy, Default)]
pub struct Declared<'a> {
    pub media_type: &'a [u8],
    pub codings: &'a [u8],
}

impl Declared<'_> {
    fn each_coding(&self) -> impl Iterator<Item = &[u8]> {
        self.codings.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
    }

    pub fn says_deflate(&self) -> bool {
        self.each_coding().any(|coding| coding.eq_ignore_ascii_case(b"deflate"))
    }

    /// A coding that the gateway cannot take off.
    pub fn unknown_coding(&self) -> Option<Cow<'_, str>> {
        const KNOWN: [&str; 6] = ["", "identity", "gzip", "x-gzip", "deflate", "zstd"];
        let is_known = |coding: &&[u8]| KNOWN.iter().any(|known| coding.eq_ignore_ascii_case(known.as_bytes()));
        self.each_coding()
            .find(|coding| !is_known(coding))
            .map(|name| String::from_utf8_lossy(&name[..name.len().min(64)]))
    }

    fn parameter(&self, name: mime::Name) -> Option<String> {
        let media_type: Mime = str::from_utf8(self.media_type).ok()?.parse().ok()?;
        Some(media_type.get_param(name)?.to_string())
    }

    /// The charset, unless that is UTF-8.
    pub fn charset(&self) -> Option<Charset> {
        let is_plain = !self.media_type.contains(&b';') || matches!(self.media_type, [.., b'f' | b'F', b'-', b'8']);
        let label = if is_plain { None } else { self.parameter(mime::CHARSET) }?;
        Encoding::for_label(label.as_bytes()).filter(|encoding| *encoding != encoding_rs::UTF_8).map(Charset)
    }

    /// A multipart body as the form that has the same fields. `None` if it is not one.
    pub fn as_form(&self, body: &[u8]) -> Option<Result<Vec<u8>, multer::Error>> {
        let boundary = body.trim_ascii_start().starts_with(b"--").then(|| self.parameter(mime::BOUNDARY))??;
        let whole = stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
        let read = async {
            let (mut parts, mut form) = (multer::Multipart::new(whole, boundary), String::new());
            while let Some(part) = parts.next_field().await? {
                form.extend(percent_encode(part.name().unwrap_or_default().as_bytes(), NON_ALPHANUMERIC).chain(["="]));
                form.extend(percent_encode(&part.bytes().await?, NON_ALPHANUMERIC).chain(["&"]));
            }
            Ok(form.into_bytes())
        };
        // All of the body is there, so nothing waits.
        read.now_or_never()
    }
}

#[derive(Clone, Copy)]
pub struct Charset(&'static Encoding);

impl Charset {
    /// `None` if the text is UTF-8 after all, or is not valid in this charset either. UTF-16 shows by its zeros.
    pub fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        let is_utf8 = simdutf8::basic::from_utf8(text).is_ok() && !text.contains(&0);
        let (decoded, _, has_errors) = (!is_utf8).then(|| self.0.decode(text))?;
        (!has_errors).then(|| decoded.into_owned().into_bytes())
    }
}
