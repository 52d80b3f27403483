//! The gateway's own protocol: a pixel with its event in `d`, or a batch by POST.

use super::{Dialect, Endpoint, Fieldless, KeyPlaces, Wrapping};
use crate::beacon::List;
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
    fields: &[],
    max_body: MIB,
    needs_sessions: true,
    explain: None,
};
