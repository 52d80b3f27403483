//! Chooses a request's route: those that name its host first; then exact path, first regex, longest prefix.

use std::cmp::Reverse;

use hyper::Method;
use hyper::header::HeaderValue;

use super::route::{Pattern, Route};
use crate::request::{Refusal, Request};

/// What `Allow` lists for a route that takes any method.
static USUAL_METHODS: [Method; 7] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS];

impl Route {
    fn rank(&self) -> impl Ord + use<> {
        let pattern = match &self.pattern {
            Pattern::Exact(_) | Pattern::Named(_) => (0, Reverse(0)),
            Pattern::Regex(_) => (1, Reverse(0)),
            Pattern::Prefix(prefix) => (2, Reverse(prefix.len())),
        };
        (self.hosts.is_empty(), pattern)
    }

    fn covers(&self, request: &Request) -> bool {
        let path = &request.path;
        (self.hosts.is_empty() || self.hosts.iter().any(|name| name.matches(request.host())))
            && match &self.pattern {
                Pattern::Named(name) => request.named_route.as_deref() == Some(name),
                _ if request.named_route.is_some() => false,
                Pattern::Exact(paths) => paths.contains(path),
                Pattern::Regex(regex) => regex.is_match(path),
                Pattern::Prefix(prefix) => {
                    path.starts_with(prefix) && self.content.rules().is_none_or(|rules| rules.claims(path))
                }
            }
    }

    fn takes(&self, method: &Method) -> bool {
        // nginx takes neither anywhere, so no app expects them.
        if self.methods.is_empty() {
            !matches!(*method, Method::TRACE | Method::CONNECT)
        } else {
            self.methods.contains(method)
        }
    }
}

pub struct Router {
    /// In order of precedence.
    routes: Vec<Route>,
}

impl Router {
    pub fn new(mut routes: Vec<Route>) -> Self {
        routes.sort_by_key(Route::rank);
        Self { routes }
    }

    pub fn choose(&self, request: &Request) -> Result<&Route, Refusal> {
        if request.path.is_empty() {
            // CONNECT names a host, and no path.
            return Err(if request.head.method == Method::CONNECT {
                Refusal::MethodNotAllowed
            } else {
                Refusal::Malformed
            });
        }
        let mut refusal = if request.named_route.is_some() { Refusal::UnknownRoute } else { Refusal::NotFound };
        for route in self.routes.iter().filter(|route| route.covers(request)) {
            if route.is_internal && !request.is_internal {
                break;
            }
            if route.takes(&request.head.method) {
                return Ok(route);
            }
            refusal = Refusal::MethodNotAllowed;
        }
        Err(refusal)
    }

    /// The `Allow` header for a request whose method no route takes.
    pub fn allowed_methods(&self, request: &Request) -> HeaderValue {
        let routes = self.routes.iter().filter(|route| route.covers(request));
        let listed =
            routes.flat_map(|route| if route.methods.is_empty() { &USUAL_METHODS[..] } else { &route.methods });
        let mut methods: Vec<_> = listed.map(Method::as_str).collect();
        methods.sort_unstable();
        methods.dedup();
        methods.join(", ").parse().expect("methods are tokens")
    }
}
