//! The gateway's own protocol: a pixel with its event in `d`, or a batch by POST.

use super::{Dialect, Endpoint, Fieldless, KeyPlaces, Wrapping};
use crate::beacon::List;
use crate::beacon::clock::Unit;
use crate::beacon::fields::Field;
use crate::beacon::fields::Place::{At, InCommon};
use crate::units::MIB;

pub static DIALECT: Dialect = Dialect {
    name: "native",
    endpoints: &[Endpoint::events(&[], |_, reply| reply.set_gif())],
    wrapping: Wrapping {
        query_fields: &["d"],
        form_fields: &["d", "list"],
        is_base64: false,
        list: Some(List { name: "list", may_be_own: true }),
        has_list_in_query: false,
        fieldless: Fieldless::Visit,
    },
    keys: KeyPlaces::NONE,
    fields: &[
        (Field::Id, &[At("id")]),
        (Field::Name, &[At("name")]),
        (Field::Time, &[At("time")]),
        (Field::SentAt, &[InCommon("sent")]),
        (Field::Page, &[At("url")]),
    ],
    has_fields: Some(is_from_tracker),
    unit: Unit::Milliseconds,
    max_body: MIB,
    needs_sessions: true,
    explain: None,
};

/// Other clients may mean anything by `id` or `time`. The page tracker's batches have this `common` and no more.
fn is_from_tracker(common: &[u8]) -> bool {
    let sent = common.strip_prefix(br#"{"sent":"#).and_then(|rest| rest.strip_suffix(b"}"));
    sent.is_some_and(|sent| sent.iter().all(u8::is_ascii_digit))
}
