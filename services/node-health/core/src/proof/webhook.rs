//! A webhook's answer as a proof.
//!
//! Only a 200 whose body names the same machine and says `poweredOff` is one. A machine is named by
//! its providerID or, if it has none, by its Node's name and UID.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Why an answer is no proof.
#[derive(Debug, thiserror::Error)]
pub enum NoProof {
    #[error("it answered {0}: {1}")]
    Refused(u16, String),
    #[error("its answer is not the expected JSON")]
    Unreadable(#[from] serde_json::Error),
    #[error("it answered for another machine, {0:?}")]
    OtherMachine(String),
    #[error("it did not confirm that the machine is off")]
    StillOn,
}

/// A machine, as the request names it and the answer repeats.
#[derive(Debug, Default, Serialize)]
pub struct Target {
    pub node: String,
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The NodeFailure's name.
    pub failure: String,
}

impl Target {
    /// What tells the machine from every other.
    pub fn identity(&self) -> String {
        match &*self.provider_id {
            "" => format!("node {} with UID {}", self.node, self.node_uid),
            provider_id => provider_id.into(),
        }
    }
}

/// The pause after this many calls have given no proof.
pub fn pause(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures)).min(LONGEST_PAUSE)
}

/// Whether the answer proves that `target` is off.
pub fn judge(status: u16, body: &[u8], target: &Target) -> Result<(), NoProof> {
    #[derive(Deserialize)]
    struct Answer {
        node: Option<String>,
        #[serde(rename = "nodeUID")]
        node_uid: Option<String>,
        #[serde(rename = "providerID")]
        provider_id: Option<String>,
        #[serde(rename = "poweredOff")]
        powered_off: bool,
    }
    if status != 200 {
        return Err(NoProof::Refused(status, String::from_utf8_lossy(body).trim().into()));
    }
    let Answer { node, node_uid, provider_id, powered_off } = serde_json::from_slice(body)?;
    let provider_id = provider_id.filter(|_| !target.provider_id.is_empty());
    let [node, node_uid, provider_id] =
        [node, node_uid, provider_id].map(Option::unwrap_or_default);
    match (Target { node, node_uid, provider_id, ..Target::default() }).identity() {
        other if other != target.identity() => Err(NoProof::OtherMachine(other)),
        _ if !powered_off => Err(NoProof::StillOn),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_for_the_same_machine_is_a_proof() {
        let yes = r#"{"providerID": "m1", "poweredOff": true, "more": 1}"#;
        let by_name = r#"{"node": "n", "nodeUID": "u", "poweredOff": true}"#;
        for (provider_id, status, body, proof) in [
            ("m1", 200, yes, true),
            ("m1", 202, yes, false),
            ("m1", 302, yes, false),
            ("m1", 200, "", false),
            ("m1", 200, by_name, false),
            ("m1", 200, r#"{"poweredOff": true}"#, false),
            ("m1", 200, r#"{"providerID": "m1"}"#, false),
            ("m1", 200, r#"{"providerID": "m2", "poweredOff": true}"#, false),
            ("m1", 200, r#"{"providerID": "m1", "poweredOff": false}"#, false),
            ("m1", 200, r#"{"providerID": "m1", "poweredOff": "true"}"#, false),
            ("", 200, by_name, true),
            ("", 200, yes, false),
            ("", 200, r#"{"providerID": "", "poweredOff": true}"#, false),
            ("", 200, r#"{"node": "n", "nodeUID": "older", "poweredOff": true}"#, false),
        ] {
            let [node, node_uid, provider_id] = ["n", "u", provider_id].map(String::from);
            let target = Target { node, node_uid, provider_id, ..Target::default() };
            assert_eq!(judge(status, body.as_bytes(), &target).is_ok(), proof, "{status} {body}");
        }
    }
}
