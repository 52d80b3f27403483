//! Decides what is recorded of a request to a route that has a topic.

use super::State;
use crate::beacon::privacy::Consent;
use crate::request::Refusal;

#[derive(Clone, Copy)]
pub struct Case {
    pub state: State,
    pub consent: Consent,
    /// False on a route that records the request itself.
    pub takes_events: bool,
    pub refusal: Option<Refusal>,
    pub has_failed_script: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Nothing,
    OptedOut,
    Events,
    /// The input as a rejected record, because a script that failed may have left the events half edited.
    Input,
    /// One record of the request and its reply.
    Access,
}

pub fn verdict(case: Case) -> Verdict {
    match case {
        Case { state: State::AwaitingScript | State::Denied | State::Committed, .. } => Verdict::Nothing,
        Case { consent: Consent::OptedOut, .. } => Verdict::OptedOut,
        Case { takes_events: false, .. } => Verdict::Access,
        // A client that has left will not send its events again. One that gets an error decides whether to retry.
        Case { refusal: Some(refusal), .. } if !matches!(refusal, Refusal::Abandoned | Refusal::ScriptFailed) => {
            Verdict::Nothing
        }
        Case { has_failed_script: true, .. } => Verdict::Input,
        Case { .. } => Verdict::Events,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_recorded_unless_their_client_knows_or_wishes_otherwise() {
        let (state, consent) = (State::Pending, Consent::Full);
        let beacon = Case { state, consent, takes_events: true, refusal: None, has_failed_script: false };
        let (page, failed) = (Case { takes_events: false, ..beacon }, Case { has_failed_script: true, ..beacon });
        for (name, case, expected) in [
            ("accepted", beacon, Verdict::Events),
            ("anonymous", Case { consent: Consent::Anonymous, ..beacon }, Verdict::Events),
            ("the client left", Case { refusal: Some(Refusal::Abandoned), ..beacon }, Verdict::Events),
            ("told to retry", Case { refusal: Some(Refusal::PhpFailed), ..beacon }, Verdict::Nothing),
            ("told not to", Case { refusal: Some(Refusal::WrongKey), ..failed }, Verdict::Nothing),
            ("denied", Case { state: State::Denied, ..failed }, Verdict::Nothing),
            ("committed", Case { state: State::Committed, ..beacon }, Verdict::Nothing),
            ("opted out", Case { consent: Consent::OptedOut, ..failed }, Verdict::OptedOut),
            ("a script failed", failed, Verdict::Input),
            ("and was refused for it", Case { refusal: Some(Refusal::ScriptFailed), ..failed }, Verdict::Input),
            ("a page", page, Verdict::Access),
            ("a refused page", Case { refusal: Some(Refusal::PhpFailed), ..page }, Verdict::Access),
            ("a page, committed", Case { state: State::Committed, ..page }, Verdict::Nothing),
            ("a page, opted out", Case { consent: Consent::OptedOut, ..page }, Verdict::OptedOut),
        ] {
            assert_eq!(verdict(case), expected, "{name}");
        }
    }
}
