//! What scripts can do here that they cannot on OpenResty, and what happens when they fail.

mod containment;
mod dicts;
mod events;
mod formats;
mod sending;
mod topics;

use crate::harness::{Config, Gateway, Reply, Request};

impl Config {
    /// Gives the beacon route a handler.
    fn handler(self, phase: &str, code: &str) -> Self {
        self.beacon(&format!("lua.{phase} = '''{code}\n'''"))
    }

    /// Adds the route `/run`, which runs the request's body.
    fn runner(self, keys: &str) -> Self {
        let content = "lua.content = 'assert(loadstring(ngx.req.get_body_data(), [[=sent.lua]]))()'";
        self.route(&format!("path = '/run'\ncontent = 'lua'\n{content}\n{keys}"))
    }
}

impl Gateway {
    fn run(&self, code: &str) -> Reply {
        self.send(&Request::post("/run", code))
    }
}
