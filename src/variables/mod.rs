//! nginx's variables and templates, and the view of a request that they and the records are written from.

mod built_in;
mod censor;
mod template;

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

pub use built_in::is_built_in;
pub use censor::{Censor, Findings, Payload, Policy};
pub use template::{Assignments, Escape, Known, Template};

use crate::beacon::identity::Identity;
use crate::record::Sender;
use crate::request::{Reply, Request};

pub type Value<'a> = Option<Cow<'a, [u8]>>;

/// The variables that have been set for one request: `vars`, the groups of its route's regex, and scripts' own.
#[derive(Default)]
pub struct Values {
    pub set: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Those of `vars` that come out otherwise for records and lines, until a script sets them.
    pub censored: Vec<(Vec<u8>, Vec<u8>)>,
    /// Where a subrequest also sets its variables, for its caller to take.
    pub shared: Option<Rc<RefCell<Values>>>,
    /// A script has set the query, so with no query `$args` is empty, not unset.
    pub has_set_args: bool,
}

impl Values {
    pub fn assign(&mut self, name: &[u8], value: Option<Vec<u8>>) {
        if let Some(shared) = &self.shared {
            shared.borrow_mut().assign(name, value.clone());
        }
        self.censored.retain(|(known, _)| known != name);
        match self.set.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => *old = value,
            None => self.set.push((name.into(), value)),
        }
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        let set = self.set.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len));
        set.chain(self.censored.iter().map(|(name, value)| name.len() + value.len())).sum()
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub request: &'a Request,
    pub reply: &'a Reply,
    pub identity: &'a Identity,
    pub values: &'a Values,
    /// Body bytes that have been sent.
    pub streamed: u64,
    /// Present in the view that records and lines are written from. Scripts see the whole request.
    pub censor: Option<&'a Censor<'a>>,
    /// Whose ids the variables give.
    pub sender: Option<&'a Sender>,
}

impl<'a> View<'a> {
    /// As scripts see the request.
    pub fn new(request: &'a Request, reply: &'a Reply, identity: &'a Identity, values: &'a Values) -> Self {
        Self { request, reply, identity, values, streamed: 0, censor: None, sender: identity.named.as_deref() }
    }

    /// Names are in lower case.
    pub fn get(&self, name: &[u8]) -> Value<'_> {
        let value = match self.values.set.iter().find(|(known, _)| known == name) {
            Some((_, value)) => value.as_deref().map(Cow::from),
            None => built_in::get(self, name),
        };
        let Some(censor) = self.censor.filter(|censor| !censor.is_idle() && !built_in::is_of_server(name)) else {
            return value;
        };
        let censored = self.values.censored.iter().find(|(known, _)| known == name);
        value.map(|value| censor.text(censored.map_or(value, |(_, censored)| censored.into())))
    }

    fn query(&self) -> &'a [u8] {
        self.censor.map_or(self.request.query(), |censor| censor.query(self.request))
    }

    fn body(&self) -> Cow<'a, [u8]> {
        let body = self.request.body.bytes();
        self.censor.map_or(body[..].into(), |censor| censor.body(body))
    }

    fn target(&self) -> Cow<'a, [u8]> {
        let target = self.request.whole_target();
        match self.censor.filter(|censor| !censor.is_idle()).zip(memchr::memchr(b'?', target)) {
            Some((censor, mark)) => {
                [&target[..=mark], &censor.other_query(&target[mark + 1..], self.request)].concat().into()
            }
            None => target.into(),
        }
    }

    fn shows_cookie(&self, name: &[u8]) -> bool {
        self.censor.is_none_or(|censor| censor.shows_cookie(name))
    }

    pub fn body_bytes(&self) -> u64 {
        self.streamed + self.reply.body.len() as u64
    }
}
