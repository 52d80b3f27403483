//! Decides what each sink is owed of an adopted stream, when sinks have been added, removed or renamed since.

use super::Subscription;

/// A sink, the topics that it is owed, and the position from which it is owed them.
pub type Claim = (Subscription, u64);

/// `saved` are the stream's cursors. A new sink that succeeds no other starts at `newcomers_start`.
///
/// A sink keeps the topics that it had when the records were accepted. A new sink that shares a topic with a
/// removed one is that sink under another name, and goes on where it stopped. The claims of removed sinks that have
/// no successor come last.
pub fn claims(configured: &[Subscription], saved: Vec<Claim>, newcomers_start: u64) -> Vec<Claim> {
    let (mut claims, removed): (Vec<_>, Vec<_>) =
        saved.into_iter().partition(|(saved, _)| configured.iter().any(|sink| sink.sink == saved.sink));
    let is_new = |sink: &&Subscription| claims.iter().all(|(saved, _)| saved.sink != sink.sink);
    let newcomers: Vec<_> = configured.iter().filter(is_new).collect();

    let mut successors = Vec::new();
    for &new in &newcomers {
        let related = |is_related: fn(&Subscription, &Subscription) -> bool| -> Vec<&Claim> {
            removed.iter().filter(|(old, _)| is_related(old, new)).collect()
        };
        let twins = related(|old, new| old.topics == new.topics);
        let predecessors = if twins.is_empty() { related(overlap) } else { twins };
        let topics = match predecessors[..] {
            [(only, _)] if newcomers.len() == 1 => &only.topics,
            _ => &new.topics,
        };
        // Where it is unclear which sink became which, some records come twice and none is missed.
        let start = predecessors.iter().map(|(_, position)| *position).min().unwrap_or(newcomers_start);
        successors.push(((Subscription { sink: new.sink.clone(), topics: topics.clone() }, start), predecessors));
    }

    let is_succeeded = |old: &Subscription| {
        let own =
            successors.iter().filter(|(_, predecessors)| predecessors.iter().any(|(each, _)| each.sink == old.sink));
        let takes_all = own.clone().any(|((next, _), _)| next.topics.is_empty());
        let is_taken = |topic: &String| own.clone().any(|((next, _), _)| next.takes(topic));
        let is_covered = takes_all || !old.topics.is_empty() && old.topics.iter().all(is_taken);
        is_covered && own.clone().all(|(_, predecessors)| predecessors.len() <= own.clone().count())
    };
    claims.extend(successors.iter().map(|(claim, _)| claim.clone()));
    claims.extend(removed.iter().filter(|(old, _)| !is_succeeded(old)).cloned());
    claims
}

fn overlap(a: &Subscription, b: &Subscription) -> bool {
    a.topics.is_empty() || a.topics.iter().any(|topic| b.takes_some_of(topic))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name:topics@position`, where each letter is a topic and none means all.
    fn parse(text: &str) -> Vec<Claim> {
        let claim = |text: &str| {
            let (text, position) = text.split_once('@').unwrap_or((text, "0"));
            let (sink, topics) = text.split_once(':').unwrap_or((text, ""));
            let topics = topics.chars().map(String::from).collect();
            (Subscription { sink: sink.into(), topics }, position.parse().unwrap())
        };
        text.split(' ').map(claim).collect()
    }

    #[test]
    fn a_renamed_sink_goes_on_where_it_stopped_and_a_removed_one_keeps_its_claim() {
        for (case, saved, configured, expected) in [
            ("topics changed", "x:a@5", "x:b", "x:a@5"),
            ("added", "x@5", "x y:a", "x@5 y:a@0"),
            ("removed", "x@5 y@7", "x", "x@5 y@7"),
            ("renamed", "x@5 k@9", "y k", "k@9 y@5"),
            ("renamed, with other topics", "x@5", "y:a", "y@5"),
            ("replaced by an unrelated one", "x:a@5", "y:b", "y:b@0 x:a@5"),
            ("two renamed", "x:a@5 w@7", "y:a z", "y:a@5 z@7"),
            ("two alike renamed", "x@5 w@7", "y z", "y@5 z@5"),
            ("split", "x:ab@5", "y:a z:b", "y:a@5 z:b@5"),
            ("split, leaving a topic", "x:abc@5", "y:a z:b", "y:a@5 z:b@5 x:abc@5"),
            ("two became one", "x@5 w@7", "y", "y@5 x@5 w@7"),
        ] {
            let configured: Vec<_> = parse(configured).into_iter().map(|(sink, _)| sink).collect();
            assert_eq!(claims(&configured, parse(saved), 0), parse(expected), "{case}");
        }
    }
}
