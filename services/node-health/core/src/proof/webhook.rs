//! A webhook's answer as a proof.
//!
//! Only a 200 whose body names the same providerID and says `poweredOff` is one.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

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

/// The body of the request to power a node off.
pub fn request(node: &str, uid: &str, provider_id: &str, failure: &str) -> Value {
    json!({"node": node, "nodeUID": uid, "providerID": provider_id, "failure": failure})
}

/// The pause after this many calls have given no proof.
pub fn pause(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures)).min(LONGEST_PAUSE)
}

/// Whether the answer proves that the machine `provider_id` is off.
pub fn judge(status: u16, body: &[u8], provider_id: &str) -> Result<(), NoProof> {
    #[derive(Deserialize)]
    struct Answer {
        #[serde(rename = "providerID")]
        provider_id: String,
        #[serde(rename = "poweredOff")]
        powered_off: bool,
    }
    if status != 200 {
        return Err(NoProof::Refused(status, String::from_utf8_lossy(body).trim().into()));
    }
    match serde_json::from_slice(body)? {
        Answer { provider_id: other, .. } if other != provider_id => {
            Err(NoProof::OtherMachine(other))
        }
        Answer { powered_off: false, .. } => Err(NoProof::StillOn),
        Answer { powered_off: true, .. } => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_for_the_same_machine_is_a_proof() {
        let yes = r#"{"providerID": "m1", "poweredOff": true, "more": 1}"#;
        for (status, body, proof) in [
            (200, yes, true),
            (202, yes, false),
            (302, yes, false),
            (200, "", false),
            (200, r#"{"poweredOff": true}"#, false),
            (200, r#"{"providerID": "m1"}"#, false),
            (200, r#"{"providerID": "m2", "poweredOff": true}"#, false),
            (200, r#"{"providerID": "m1", "poweredOff": false}"#, false),
            (200, r#"{"providerID": "m1", "poweredOff": "true"}"#, false),
        ] {
            let verdict = judge(status, body.as_bytes(), "m1");
            assert_eq!(verdict.is_ok(), proof, "{status} {body}");
        }
    }
}
