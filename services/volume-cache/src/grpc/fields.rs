//! Checks of the names in requests.

use moorage_runtime::status::invalid;
use tonic::Status;

/// A field that holds a name.
#[derive(Clone, Copy)]
pub struct Field {
    name: &'static str,
    longest: usize,
    /// The name must have a namespace.
    key: bool,
}

/// The most that Kubernetes allows for an object's name, and for `namespace/name`.
const OBJECT: usize = 253;
const NAMESPACED: usize = 63 + 1 + OBJECT;

pub const VOLUME: Field = Field { name: "volume", longest: 1024, key: false };
pub const NODE: Field = Field { name: "node", longest: OBJECT, key: false };
pub const POD: Field = Field { name: "pod", longest: NAMESPACED, key: false };
pub const OBSERVED_POD: Field = Field { key: true, ..POD };
pub const CLAIM: Field = Field { name: "claim", longest: NAMESPACED, key: true };
pub const PERSISTENT_VOLUME: Field = Field { name: "persistent_volume", ..NODE };
pub const DRIVER: Field = Field { name: "driver", ..NODE };
pub const NAMESPACE: Field = Field { name: "namespace", ..NODE };
pub const WORKLOAD_KIND: Field = Field { name: "workload.kind", ..NODE };
pub const WORKLOAD_NAME: Field = Field { name: "workload.name", ..NODE };
pub const LABELS: Field = Field { name: "selector.labels", longest: 4096, key: false };
pub const TEXT: Field = Field { name: "text", longest: OBJECT + 1 + NAMESPACED, key: false };

impl Field {
    pub fn required(self, value: &str) -> Result<&str, Status> {
        self.optional(value)?.ok_or_else(|| invalid(self.name, "is empty"))
    }

    pub fn optional(self, value: &str) -> Result<Option<&str>, Status> {
        if value.is_empty() {
            return Ok(None);
        }
        if value.len() > self.longest {
            let problem = format!("is {} bytes long; the limit is {}", value.len(), self.longest);
            return Err(invalid(self.name, problem));
        }
        // A bare name would match nothing, which looks like an answer.
        if self.key && !value.contains('/') {
            return Err(invalid(self.name, format!("must be namespace/name, not {value:?}")));
        }
        Ok(Some(value))
    }
}
