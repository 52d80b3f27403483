//! Chooses a request's route, among its site's: those that name its host first; then exact path, first regex, longest prefix.

use std::cmp::Reverse;

use hyper::Method;
use hyper::header::HeaderValue;

use super::route::{Pattern, Route};
use super::sites::Sites;
use crate::request::{HostName, Refusal, Request, normalise_unmerged};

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
    sites: Sites,
    has_before_regex: bool,
}

impl Router {
    pub fn new(mut routes: Vec<Route>, sites: Sites) -> Self {
        routes.sort_by_key(Route::rank);
        Self { has_before_regex: routes.iter().any(|route| route.is_before_regex), routes, sites }
    }

    pub fn choose(&'static self, request: &mut Request) -> Result<&'static Route, Refusal> {
        let site = self.sites.choose(request);
        let settings = site.map(|index| self.sites.get(index));
        if settings.is_some_and(|site| !site.merge_slashes) && !request.is_internal {
            request.path = normalise_unmerged(request.head.uri.path().as_bytes()).unwrap_or_default();
        }
        let route = self.choose_in(site, request)?;
        request.server_name = settings.map_or(&route.hosts, |site| &site.host).first().map_or("", HostName::as_str);
        Ok(route)
    }

    fn candidates<'a>(&'a self, site: Option<usize>, request: &Request) -> impl Iterator<Item = &'a Route> {
        let covering = self.routes.iter().filter(move |route| route.site == site && route.covers(request));
        let longest_prefix = || covering.clone().find(|route| matches!(route.pattern, Pattern::Prefix(_)));
        let skips_regexes = self.has_before_regex && longest_prefix().is_some_and(|route| route.is_before_regex);
        covering.filter(move |route| !(skips_regexes && matches!(route.pattern, Pattern::Regex(_))))
    }

    fn choose_in(&self, site: Option<usize>, request: &Request) -> Result<&Route, Refusal> {
        if request.path.is_empty() {
            // CONNECT names a host, and no path.
            return Err(if request.head.method == Method::CONNECT {
                Refusal::MethodNotAllowed
            } else {
                Refusal::Malformed
            });
        }
        let mut refusal = if request.named_route.is_some() { Refusal::UnknownRoute } else { Refusal::NotFound };
        for route in self.candidates(site, request) {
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
        let routes = self.candidates(self.sites.choose(request), request);
        let listed =
            routes.flat_map(|route| if route.methods.is_empty() { &USUAL_METHODS[..] } else { &route.methods });
        let mut methods: Vec<_> = listed.map(Method::as_str).collect();
        methods.sort_unstable();
        methods.dedup();
        methods.join(", ").parse().expect("methods are tokens")
    }
}
