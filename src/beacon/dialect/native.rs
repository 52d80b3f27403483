//! The gateway's own protocol: a pixel with its event in `d`, or a batch by POST.

use super::{BareQuery, Dialect, Endpoint, KeyPlaces, Wrapping};

pub static DIALECT: Dialect = Dialect {
    name: "native",
    endpoints: &[Endpoint { paths: &[], has_events: true, answer: |_, reply| reply.set_gif() }],
    wrapping: Wrapping {
        query_fields: &["d"],
        form_fields: &["d", "list"],
        list: Some("list"),
        bare_query: BareQuery::Visit,
        is_all_or_nothing: true,
        ..Wrapping::JSON
    },
    keys: KeyPlaces::NONE,
    fields: &[],
    is_cookieless: false,
    explain: None,
};
