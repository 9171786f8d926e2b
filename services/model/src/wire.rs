//! Slim forms of Kubernetes' objects, generated from the files in `wire/`.
//!
//! Each decodes from protobuf and from JSON and skips what it does not list. They live only until
//! a service has turned them into its own records.

use jiff::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

include!(concat!(env!("OUT_DIR"), "/wire.rs"));

/// The files in `wire/`, for the test that holds them against the API server.
#[doc(hidden)]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Kubernetes writes `null` for some empty lists and unset times.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// A time in whole seconds, which may be unset.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Time {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl Time {
    /// The time, if it is set.
    pub fn get(self) -> Option<Timestamp> {
        Timestamp::from_second(self.seconds?).ok()
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self { seconds: Some(Timestamp::deserialize(input)?.as_second()) })
    }
}

/// An amount as it was written, such as `1.5Gi`.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Quantity {
    /// The text of the amount.
    #[prost(string, tag = "1")]
    pub text: String,
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(input)? {
            serde_json::Value::String(text) => Ok(Self { text }),
            serde_json::Value::Number(number) => Ok(Self { text: number.to_string() }),
            other => Err(D::Error::custom(format!("{other} is not a quantity"))),
        }
    }
}

impl Node {
    /// The Ready condition, which a node that never reported lacks.
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nulls_read_as_empty() {
        let object = json!({"metadata": {"creationTimestamp": null}, "spec": {"drivers": null}});
        assert_eq!(serde_json::from_value::<CsiNode>(object).unwrap(), CsiNode::default());
    }

    #[test]
    fn inline_members_and_numeric_quantities_are_read() {
        let object = json!({"spec": {
            "capacity": {"storage": 1024},
            "awsElasticBlockStore": {"volumeID": "vol-1", "fsType": "ext4"},
        }});
        let spec = serde_json::from_value::<PersistentVolume>(object).unwrap().spec;
        assert_eq!(spec.capacity["storage"].text, "1024");
        assert_eq!(spec.inline.aws_elastic_block_store.unwrap().volume_id, "vol-1");
    }
}
