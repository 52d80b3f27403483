//! Where clients reach the gateway, so that the live page can say where to send a first beacon.

use serde::{Deserialize, Serialize};

use crate::units;

/// The keys of a `[[route]]` that tell whether, and where, it takes a plain pixel.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Route {
    #[serde(deserialize_with = "units::one_or_list")]
    path: Vec<String>,
    prefix: Option<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    host: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    methods: Vec<String>,
    site: Option<String>,
    internal: bool,
    content: String,
    dialect: Option<String>,
}

#[derive(Serialize)]
pub struct Pixel {
    path: String,
    host: Option<String>,
}

pub struct Entrance {
    /// Such as `http://0.0.0.0:8080`.
    pub origins: Vec<String>,
    pub pixel: Option<Pixel>,
}

impl Entrance {
    pub fn new(origins: Vec<String>, routes: Vec<Route>) -> Self {
        Self { origins, pixel: routes.into_iter().find_map(Route::pixel) }
    }
}

impl Route {
    fn pixel(self) -> Option<Pixel> {
        let is_native = self.content == "beacon" && self.dialect.is_none_or(|dialect| dialect == "native");
        let takes_get = self.methods.is_empty() || self.methods.iter().any(|method| method.eq_ignore_ascii_case("GET"));
        let host = self.host.iter().find(|host| !host.contains('*')).cloned();
        let is_reachable = !self.internal && self.site.is_none() && (self.host.is_empty() || host.is_some());
        let path = self.path.into_iter().next().or(self.prefix)?;
        (is_native && takes_get && is_reachable).then_some(Pixel { path, host })
    }
}
