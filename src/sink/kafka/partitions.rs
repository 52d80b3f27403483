//! The partitions that take no records: why, and which records are for them.

use std::collections::{BTreeMap, HashMap};

use rdkafka::bindings;
use rdkafka::metadata::{Metadata, MetadataPartition, MetadataTopic};

use crate::journal::Entry;
use crate::sink::Failure;

/// librdkafka's name for a partition that is yet to be chosen.
const UNASSIGNED: i32 = -1;

/// How librdkafka turns a key into a partition.
#[derive(Clone, Copy)]
pub enum Partitioner {
    Crc32,
    Murmur2,
    Fnv1a,
}

impl Partitioner {
    /// For `random` any will do.
    pub fn named(name: &str) -> Self {
        match name.trim_end_matches("_random") {
            "murmur2" => Self::Murmur2,
            "fnv1a" => Self::Fnv1a,
            _ => Self::Crc32,
        }
    }

    /// A record with no key may go anywhere, but must go to the same place each time that it is asked about.
    #[allow(unsafe_code)]
    fn choose(self, entry: Entry, count: i32) -> i32 {
        if count == 0 {
            return UNASSIGNED;
        }
        let key = if entry.key.is_empty() { entry.payload } else { entry.key };
        let choose = match self {
            Self::Crc32 => bindings::rd_kafka_msg_partitioner_consistent,
            Self::Murmur2 => bindings::rd_kafka_msg_partitioner_murmur2,
            Self::Fnv1a => bindings::rd_kafka_msg_partitioner_fnv1a,
        };
        let none = std::ptr::null_mut();
        // SAFETY: these three read only the key, and divide by the count, which is not zero.
        unsafe { choose(std::ptr::null(), key.as_ptr().cast(), key.len(), count, none, none) }
    }
}

struct Topic {
    count: i32,
    failing: BTreeMap<i32, Failure>,
}

pub struct Partitions {
    partitioner: Partitioner,
    /// Only those with a failing partition.
    topics: HashMap<String, Topic>,
}

impl Partitions {
    pub fn new(partitioner: Partitioner) -> Self {
        Self { partitioner, topics: HashMap::new() }
    }

    /// The entry's partition if its topic has a failing one, and whether it is that. Otherwise librdkafka chooses.
    pub fn of(&self, entry: Entry) -> (Option<i32>, Option<&Failure>) {
        let Some(topic) = self.topics.get(entry.topic) else { return (None, None) };
        let partition = self.partitioner.choose(entry, topic.count);
        (Some(partition), topic.failing.get(&partition))
    }

    /// Notes that a partition has left a record unanswered.
    pub fn fail(&mut self, name: &str, partition: i32, metadata: &Metadata) {
        let Some(described) = find(metadata, name) else { return };
        let all = described.partitions();
        let (partition, destination, cause) = match all.iter().find(|each| each.id() == partition) {
            Some(each) => {
                let silence = || format!("its leader, broker {}, takes no records", each.leader());
                (partition, format!("topic {name}, partition {partition}"), visible_fault(each).unwrap_or_else(silence))
            }
            None if all.is_empty() => (UNASSIGNED, format!("topic {name}"), "Kafka lists no partition of it".into()),
            None => return,
        };
        let topic = self.topics.entry(name.into()).or_insert(Topic { count: 0, failing: BTreeMap::new() });
        topic.count = all.len() as i32;
        topic.failing.insert(partition, Failure { destination, cause });
    }

    /// Notes that a partition has answered for a record.
    pub fn recover(&mut self, name: &str, partition: i32) {
        if let Some(topic) = self.topics.get_mut(name) {
            topic.failing.retain(|&failing, _| failing != partition && failing != UNASSIGNED);
            if topic.failing.is_empty() {
                self.topics.remove(name);
            }
        }
    }

    pub fn forget(&mut self) {
        self.topics.clear();
    }
}

pub fn find<'a>(metadata: &'a Metadata, topic: &str) -> Option<&'a MetadataTopic> {
    metadata.topics().iter().find(|each| each.name() == topic)
}

/// What the cluster itself says is wrong with a partition.
pub fn visible_fault(partition: &MetadataPartition) -> Option<String> {
    let (in_sync, replicas) = (partition.isr().len(), partition.replicas().len());
    match () {
        () if partition.leader() < 0 => Some("it has no leader".into()),
        () if in_sync < replicas => Some(format!("too few replicas are in sync, {in_sync} of {replicas}")),
        () => None,
    }
}
