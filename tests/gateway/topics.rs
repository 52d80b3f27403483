//! Which topic a record gets, and which sinks take it.

use serde_json::json;

use crate::harness::{Config, Record, Request, Tail};

fn topics(records: &[Record]) -> Vec<&str> {
    records.iter().map(|record| record.text("topic")).collect()
}

fn mapped() -> Config {
    Config::new().beacon("topic_field = 'evt'\ntopic_map = { '7' = 'clicks', 'view' = 'views' }")
}

#[test]
fn listed_values_of_one_field_choose_the_topic_of_each_event() {
    let records = mapped().start().accept(&Request::batch(r#"[{"evt":"7"},{"a":1,"evt":"view"},{"evt":"\u0037"}]"#));
    assert_eq!(topics(&records), ["clicks", "views", "clicks"]);
}

#[test]
fn a_client_never_names_a_topic() {
    let body = json!([{"evt": "clicks"}, {"topic": "clicks"}, {"a": {"evt": "7"}}, {"evt": ["7"]}, {"evt": null}]);
    let records = mapped().start().accept(&Request::post("/batch?topic=clicks", body.to_string()));
    assert_eq!(topics(&records), ["beacon"; 5]);
}

#[test]
fn the_rejected_topic_is_a_setting() {
    let records = Config::new().beacon("rejected_topic = 'junk'").start().accept(&Request::batch("[{},7]"));
    assert_eq!(topics(&records), ["beacon", "junk"]);
}

#[test]
fn a_sink_takes_only_its_topics_and_their_rejected_ones() {
    let gateway = mapped()
        .sink("clicks", "type = 'file'\npath = 'clicks.jsonl'\ntopics = ['clicks']")
        .sink("rest", "type = 'file'\npath = 'rest.jsonl'\ntopics = ['beacon', 'views']")
        .start();
    gateway.send(&Request::batch(r#"[{"evt":"7"},{},7,{"evt":"view"},{"evt":"7"},{}]"#)).assert_gif();
    // A mapped topic shares its route's rejected topic: input that cannot be decoded might have been for either.
    let clicks = Tail::new(gateway.path("clicks.jsonl")).next_records(3);
    assert_eq!(topics(&clicks), ["clicks", "beacon.rejected", "clicks"]);
    let rest = Tail::new(gateway.path("rest.jsonl")).next_records(4);
    assert_eq!(topics(&rest), ["beacon", "beacon.rejected", "views", "beacon"]);
}

#[test]
fn a_sink_may_leave_rejected_records_to_another() {
    let file = |name: &str, keys: &str| format!("type = 'file'\npath = '{name}.jsonl'\n{keys}");
    let config =
        || Config::new().without_record_file().sink("good", &file("good", "topics = 'beacon'\ntakes_rejected = false"));
    assert!(config().complaint().contains("no sink takes the topic `beacon.rejected`"));
    assert!(config().sink("all", &file("all", "takes_rejected = false")).complaint().contains("needs `topics`"));

    let gateway = config().sink("bad", &file("bad", "topics = 'beacon.rejected'")).start();
    gateway.send(&Request::batch("[{},7,{}]")).assert_gif();
    assert_eq!(topics(&Tail::new(gateway.path("good.jsonl")).next_records(2)), ["beacon", "beacon"]);
    assert_eq!(topics(&Tail::new(gateway.path("bad.jsonl")).next_records(1)), ["beacon.rejected"]);
}
