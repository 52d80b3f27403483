//! Whether a producer is connected to any broker. With no record to report on, nothing else would tell.

use std::collections::HashMap;

use serde::Deserialize;

/// librdkafka sends its statistics this often.
pub const INTERVAL_MS: &str = "1000";
/// A broker may close an idle connection, and librdkafka takes a second to open another.
const MAX_MISSES: u32 = 3;

#[derive(Deserialize)]
struct Statistics {
    brokers: HashMap<String, Broker>,
}

#[derive(Deserialize)]
struct Broker {
    source: String,
    state: String,
}

#[derive(Default)]
pub struct Contact {
    has_connected: bool,
    /// How many statistics in a row have shown no connection.
    misses: u32,
    last_error: Option<String>,
    /// It stays as it is for a whole outage, so that it is logged once.
    pub trouble: Option<String>,
}

impl Contact {
    pub fn note_error(&mut self, reason: &str) {
        self.last_error = Some(reason.into());
    }

    pub fn note_all_down(&mut self) {
        if !self.has_connected {
            self.lose();
        }
    }

    pub fn note_statistics(&mut self, json: &[u8]) {
        let Ok(Statistics { brokers }) = serde_json::from_slice(json) else { return };
        // A broker is up only after TLS and SASL. The internal one, which is no broker, always is.
        if brokers.values().any(|broker| broker.source != "internal" && matches!(&*broker.state, "UP" | "UPDATE")) {
            *self = Self { has_connected: true, ..Self::default() };
        } else {
            self.misses += 1;
            if self.misses >= MAX_MISSES {
                self.lose();
            }
        }
    }

    fn lose(&mut self) {
        let cause = self.last_error.as_deref().unwrap_or("none answers");
        self.trouble.get_or_insert_with(|| format!("it is connected to no broker: {cause}"));
    }
}
