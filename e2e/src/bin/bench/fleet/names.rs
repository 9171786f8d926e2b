//! What the fleet's objects are called. All follows from a volume's number, and every name of one
//! sort has the same length.

use moorage_e2e::objects;
use sha2::{Digest, Sha256};

pub const DRIVER: &str = "block.csi.example.com";
pub const ZONES: u32 = 3;

/// Volume `number` of a fleet of `nodes`, with its claim, its pod and the node that they are on.
#[derive(Clone, Copy, Debug)]
pub struct VolumeOnNode {
    pub number: u32,
    pub nodes: u32,
}

impl VolumeOnNode {
    pub fn node(self) -> String {
        format!("node-{:05}", self.number % self.nodes)
    }

    pub fn zone(self) -> u32 {
        self.number % self.nodes % ZONES
    }

    pub fn claim(self) -> String {
        format!("data-{:07}", self.number)
    }

    pub fn pod(self) -> String {
        format!("app-{:07}", self.number)
    }

    pub fn attachment(self) -> String {
        objects::attachment_name(DRIVER, &self.handle(), &self.node())
    }

    /// The volume's name in Moorage's API.
    pub fn volume(self) -> String {
        objects::volume_name(DRIVER, &self.handle())
    }

    /// The `count`th volume after this one on the same node.
    pub fn later(self, count: u32) -> Self {
        Self { number: self.number + count * self.nodes, ..self }
    }

    fn handle(self) -> String {
        format!("vol-{:017x}", self.number)
    }

    /// What `${placeholder}` stands for in a manifest.
    pub fn word(self, placeholder: &str) -> Option<String> {
        Some(match placeholder {
            "NODE" => self.node(),
            "NODE_UID" => uid("Node", &self.node()),
            "ZONE" => format!("zone-{}", self.zone()),
            "INSTANCE" => format!("i-{:017x}", self.number % self.nodes),
            "MACHINE" => uid("machine", &self.node()),
            "BOOT" => uid("boot", &self.node()),
            "VOLUME" => format!("pv-{:07}", self.number),
            "CLAIM" => self.claim(),
            "CLAIM_UID" => uid("PersistentVolumeClaim", &self.claim()),
            "POD" => self.pod(),
            "POD_UID" => uid("Pod", &self.pod()),
            "CONTAINER" => digest(&self.pod()),
            "IMAGE" => digest("image"),
            "ATTACHMENT" => self.attachment(),
            other => self.later(other.strip_prefix("HANDLE_")?.parse().ok()?).handle(),
        })
    }
}

/// The number of the node that is called `name`.
pub fn node_number(name: &str) -> Option<u32> {
    name.strip_prefix("node-")?.parse().ok()
}

pub fn uid(kind: &str, name: &str) -> String {
    let hex = digest(&format!("{kind}/{name}"));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
