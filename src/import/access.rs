//! `allow` and `deny`. In nginx the first rule that fits decides, and on a route the most specific.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Import;
use super::syntax::Directive;
use super::table::Table;
use super::text::breakable;

/// No rule is inside an earlier one, so the first that fits is also the most specific.
pub struct Rules {
    /// Each with whether it allows.
    networks: Vec<(IpNet, bool)>,
    allows_others: bool,
}

pub fn network(text: &str) -> Option<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(|network| network.trunc())
}

impl Rules {
    pub fn read(directives: &[&Directive], import: &Import) -> Self {
        let mut rules = Self { networks: Vec::new(), allows_others: true };
        for directive in directives {
            let (word, allows) = (directive.args[0].as_str(), directive.name == "allow");
            match network(word) {
                Some(new) if rules.networks.iter().any(|(earlier, _)| earlier.contains(&new)) => {}
                Some(new) => rules.networks.push((new, allows)),
                None if word == "all" => {
                    rules.allows_others = allows;
                    break;
                }
                // No client comes by a unix socket.
                None if word == "unix:" => {}
                None => import.report.refuse(directive, format!("{word:?} is not an address or a network")),
            }
        }
        rules
    }

    /// Whether every client gets this verdict.
    pub fn all_get(&self, allows: bool) -> bool {
        self.allows_others == allows && self.networks.iter().all(|rule| rule.1 == allows)
    }

    pub fn write(&self, route: &mut Table) {
        let listed = |allows: bool| -> Vec<String> {
            let networks = self.networks.iter().filter(|rule| rule.1 == allows).map(|rule| rule.0);
            let is_one = |network: &IpNet| network.prefix_len() == network.max_prefix_len();
            networks.map(|each| if is_one(&each) { each.addr().to_string() } else { each.to_string() }).collect()
        };
        let (mut allow, mut deny) = (listed(true), listed(false));
        let everyone = ["0.0.0.0/0", "::/0"].map(String::from);
        match (self.allows_others, allow.is_empty()) {
            _ if self.all_get(true) => return,
            (true, false) => allow.extend(everyone.into_iter().filter(|all| !deny.contains(all))),
            (false, true) => deny = everyone.into(),
            _ => {}
        }
        route.list("allow", &allow);
        route.list("deny", &deny);
    }

    /// For where they must wait for the rewrite phase.
    pub fn lua(&self, import: &Import) -> Vec<String> {
        const DENY: &str = "return ngx.exit(403)";
        if self.all_get(true) || self.all_get(false) {
            return Vec::from_iter((!self.allows_others).then(|| format!("do {DENY} end")));
        }
        let tests =
            self.networks.iter().map(|(each, allows)| import.if_from(each, if *allows { "break" } else { DENY }));
        breakable(&Vec::from_iter(tests.chain((!self.allows_others).then(|| DENY.into()))))
    }
}

impl Import<'_> {
    pub(super) fn if_from(&self, network: &IpNet, statement: &str) -> String {
        let hex = match network.addr() {
            IpAddr::V4(address) => format!("\"{:08x}\"", address.to_bits()),
            IpAddr::V6(address) => format!("\"{:032x}\"", address.to_bits()),
        };
        let test = self.call("is_from", &[&hex, &network.prefix_len().to_string()]);
        format!("if {test} then {statement} end -- {network}")
    }
}
