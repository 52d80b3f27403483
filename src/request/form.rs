//! Splits a query or a form into its fields.

/// Each `name=value` as it was sent, empty ones too.
pub fn split(form: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'&', form)
        .chain([form.len()])
        .map(move |end| &form[std::mem::replace(&mut start, end + 1)..end])
}

/// The value is absent if there is no `=`.
#[inline]
pub fn name_and_value(field: &[u8]) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(b'=', field).map_or((field, None), |equals| (&field[..equals], Some(&field[equals + 1..])))
}

/// One field's name and value. Mail programs leave the `&amp;` of a link's HTML as it is, or encode its `;`.
pub fn read(mut field: &[u8]) -> (&[u8], &[u8]) {
    while let [b'a', b'm', b'p', b';', rest @ ..] | [b'a', b'm', b'p', b'%', b'3', b'B' | b'b', rest @ ..] = field {
        field = rest;
    }
    let (name, value) = name_and_value(field);
    (name, value.unwrap_or_default())
}

/// The names and values, still encoded.
pub fn fields(form: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    split(form).filter(|field| !field.is_empty()).map(read)
}

pub fn is_any(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

/// The form as it is, less the fields that `take` returns true for.
pub fn without(form: &[u8], mut take: impl FnMut(&[u8], &[u8]) -> bool) -> Vec<u8> {
    let is_kept = |field: &&[u8]| {
        let (name, value) = read(field);
        !take(name, value)
    };
    split(form).filter(is_kept).collect::<Vec<_>>().join(&b'&')
}
