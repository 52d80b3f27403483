//! Reads a Kafka topic as a consumer does.

use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use super::{wait_for, wait_until};

/// How many partitions every topic has. Not a power of two, so that all the bits of a hash count.
pub(super) const PARTITIONS: i32 = 3;

/// The keys of a sink that sends every topic to `brokers`.
pub fn kafka_sink(brokers: &str) -> String {
    format!("type = 'kafka'\nbrokers = '{brokers}'\n")
}

#[derive(Debug)]
pub struct Message {
    pub partition: i32,
    pub key: Option<String>,
    /// Unix milliseconds.
    pub timestamp: i64,
    pub value: String,
}

pub struct Topic {
    pub name: String,
    consumer: BaseConsumer,
    /// The next offset in each partition.
    positions: Vec<i64>,
}

impl Topic {
    pub fn open(brokers: &str, name: &str) -> Self {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", brokers)
            .set("group.id", name)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "20")
            .set("reconnect.backoff.max.ms", "200")
            .set("topic.metadata.refresh.interval.ms", "1000")
            .set_log_level(RDKafkaLogLevel::Emerg)
            .create()
            .unwrap();
        let topic = Self { name: name.into(), consumer, positions: vec![0; PARTITIONS as usize] };
        // A new topic has no leaders at first.
        topic.ends();
        let mut partitions = TopicPartitionList::new();
        for partition in 0..PARTITIONS {
            partitions.add_partition_offset(name, partition, Offset::Offset(0)).unwrap();
        }
        topic.consumer.assign(&partitions).unwrap();
        topic
    }

    fn ends(&self) -> Vec<i64> {
        let end = |partition| {
            // The leader that the client remembers may be from before a restart of the broker.
            self.consumer.fetch_metadata(Some(&self.name), Duration::from_secs(2)).ok()?;
            self.consumer.fetch_watermarks(&self.name, partition, Duration::from_secs(2)).ok()
        };
        (0..PARTITIONS).map(|partition| wait_for("a partition's last offset", || end(partition)).1).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.ends().iter().all(|&end| end == 0)
    }

    /// All that the broker has taken since the last call.
    pub fn messages(&mut self) -> Vec<Message> {
        let (ends, mut messages) = (self.ends(), Vec::new());
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).expect("UTF-8");
        wait_until("the consumer to catch up", || {
            // Errors tell of a broker that was down. One that lasts ends in the wait's own failure.
            for message in std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(1))).flatten() {
                self.positions[message.partition() as usize] = message.offset() + 1;
                messages.push(Message {
                    partition: message.partition(),
                    key: message.key().map(text),
                    timestamp: message.timestamp().to_millis().unwrap(),
                    value: text(message.payload().unwrap()),
                });
            }
            self.positions.iter().zip(&ends).all(|(position, end)| position >= end)
        });
        messages
    }

    pub fn lines(&mut self) -> Vec<String> {
        self.messages().into_iter().map(|message| message.value).collect()
    }

    /// Waits for `count` more messages, and checks that no further one came with them.
    #[track_caller]
    pub fn next_messages(&mut self, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        wait_until(&format!("{count} message(s) in {}", self.name), || {
            messages.extend(self.messages());
            messages.len() >= count
        });
        assert_eq!(messages.len(), count, "too many messages");
        messages
    }
}

/// Where Java's producer puts a key, worked out apart from librdkafka.
pub fn java_partition(key: &str) -> i32 {
    (murmur2(key.as_bytes()) & i32::MAX) % PARTITIONS
}

fn murmur2(key: &[u8]) -> i32 {
    let scramble = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words.iter().map(|&word| scramble(u32::from_le_bytes(word))) {
        hash = scramble(hash) ^ scramble(word ^ word >> 24);
    }
    if !rest.is_empty() {
        hash = scramble(hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = scramble(hash ^ hash >> 13);
    (hash ^ hash >> 15) as i32
}

#[test]
fn the_reference_hash_gives_what_kafkas_own_murmur2_gives() {
    assert_eq!([murmur2(b"21"), murmur2(b"abc"), murmur2(b"foobar")], [-973_932_308, 479_470_107, -790_332_482]);
}
