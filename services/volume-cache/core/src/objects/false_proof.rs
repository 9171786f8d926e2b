//! A NodeFailure whose node was fenced as powered off, and then showed life.

use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::object::{DecodeError, Encoded};
use serde_json::Value;

use super::record::{Message, Record, message};

/// What node-health recorded when it halted the failover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FalseProof {
    /// The node.
    pub node: Name,
    /// What showed life.
    pub sign: Message,
    /// When the failover halted, while it is at that step.
    pub since: Option<Timestamp>,
    /// The volumes that the node had when it was fenced.
    pub volumes: Box<[Name]>,
}

impl Record for FalseProof {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        let record: Value = object.json()?;
        let failover = &record["status"]["failover"];
        let sign = failover["falseProof"]
            .as_str()
            .filter(|it| !it.is_empty() && failover["step"] != "Done");
        let volumes =
            failover["volumes"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let last = failover["history"].as_array().and_then(|history| history.last());
        let halted = last.filter(|entry| entry["step"] == "Halted");
        Ok(sign.zip(record["spec"]["nodeName"].as_str()).map(|(sign, node)| Self {
            node: Name::new(node),
            sign: message(sign),
            since: halted.and_then(|entry| entry["time"].as_str()?.parse().ok()),
            volumes: volumes.map(Name::new).collect(),
        }))
    }
}
