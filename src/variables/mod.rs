//! nginx's variables and templates, and the view of a request that they and the records are written from.

mod built_in;
mod template;

use std::borrow::Cow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

pub use built_in::is_built_in;
pub use template::{Assignments, Escape, Template};

use crate::beacon::identity::Identity;
use crate::beacon::privacy::{self, Consent};
use crate::request::{Reply, Request};

pub type Value<'a> = Option<Cow<'a, [u8]>>;

/// The variables that have been set for one request: `vars`, the groups of its route's regex, and scripts' own.
#[derive(Default)]
pub struct Values {
    pub set: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Where a subrequest also sets its variables, for its caller to take.
    pub shared: Option<Rc<RefCell<Values>>>,
    /// `$args` is then empty, not unset, if there is no query.
    pub has_set_args: bool,
}

impl Values {
    pub fn assign(&mut self, name: &[u8], value: Option<Vec<u8>>) {
        if let Some(shared) = &self.shared {
            shared.borrow_mut().assign(name, value.clone());
        }
        match self.set.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => *old = value,
            None => self.set.push((name.into(), value)),
        }
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.set.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }
}

pub struct View<'a> {
    pub request: &'a Request,
    pub reply: &'a Reply,
    pub identity: &'a Identity,
    pub values: &'a Values,
    /// Body bytes that have been sent.
    pub streamed: u64,
    /// Present in the view that records and lines are written from. Scripts see the whole request.
    pub privacy: Option<&'a privacy::Settings>,
}

impl View<'_> {
    /// Names are in lower case.
    pub fn get(&self, name: &[u8]) -> Value<'_> {
        match self.values.set.iter().find(|(known, _)| known == name) {
            Some((_, value)) => value.as_deref().map(Cow::from),
            None => built_in::get(self, name),
        }
    }

    pub fn address(&self, address: IpAddr) -> Option<IpAddr> {
        self.privacy.map_or(Some(address), |privacy| privacy.address(address, self.identity.consent))
    }

    fn shows_cookies(&self) -> bool {
        self.privacy.is_none() || self.identity.consent != Consent::Anonymous
    }

    pub fn body_bytes(&self) -> u64 {
        self.streamed + self.reply.body.len() as u64
    }
}
