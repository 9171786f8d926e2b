//! One machine, as a fence agent addresses it.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// The options that choose among the machines behind one address, besides `plug`.
pub const SELECTORS: [&str; 9] = [
    "systems_uri",
    "target",
    "uuid",
    "region",
    "zone",
    "project",
    "resourceGroup",
    "subscriptionId",
    "namespace",
];

/// Agents use these when no port is given: HTTPS, IPMI, SSH and SNMP.
const DEFAULT_PORTS: [&str; 4] = ["443", "623", "22", "161"];

/// An agent and what it is given. Secrets are only named here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub agent: String,
    pub options: BTreeMap<String, String>,
    /// Options whose values are in files.
    pub secrets: BTreeMap<String, PathBuf>,
}

impl Target {
    fn option(&self, name: &str) -> Option<String> {
        Some(self.options.get(name)?.trim().trim_end_matches('/').to_lowercase())
    }

    /// An address for each of its plugs. Targets without one in common are different machines.
    pub fn addresses(&self) -> Vec<String> {
        let [host, port, plugs] = ["ip", "ipport", "plug"].map(|name| self.option(name));
        if host.is_none() && plugs.is_none() {
            return vec![format!("{} {:?}", self.agent, self.options)];
        }
        let [host, port, plugs] = [host, port, plugs].map(Option::unwrap_or_default);
        let with_port = host.split_once(':').filter(|(_, port)| !port.contains(':'));
        let (host, port) = with_port.unwrap_or((&host, &port));
        let port = if DEFAULT_PORTS.contains(&port) { "" } else { port };
        plugs.split(',').map(|plug| format!("{host} {port} {}", plug.trim())).collect()
    }

    /// Whether the two may be one machine, by whichever agent. A selector that only one of them
    /// has does not tell them apart, since the agent then chooses.
    pub fn overlaps(&self, other: &Self) -> bool {
        let differs = |name| self.option(name).zip(other.option(name)).is_some_and(|(a, b)| a != b);
        let theirs = other.addresses();
        self.addresses().iter().any(|own| theirs.contains(own))
            && !SELECTORS.into_iter().any(differs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(options: &str) -> Target {
        let pairs = options.split(' ').filter_map(|pair| pair.split_once('='));
        let options = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Target { agent: "fence_any".into(), options, secrets: BTreeMap::new() }
    }

    #[test]
    fn one_machine_is_recognised_however_it_is_spelled() {
        for (a, b, same) in [
            ("ip=bmc username=a", "ip=BMC username=b lanplus=1", true),
            ("ip=bmc ipport=623", "ip=bmc:443", true),
            ("ip=bmc:8443", "ip=bmc ipport=8443", true),
            ("ip=bmc systems_uri=/s/1/", "ip=bmc systems_uri=/s/1", true),
            ("ip=bmc systems_uri=/s/1", "ip=bmc", true),
            ("ip=pdu plug=1,2", "ip=pdu plug=2,3", true),
            ("status_file=a", "status_file=a", true),
            ("ip=fd00::1", "ip=fd00::2", false),
            ("ip=bmc ipport=6230", "ip=bmc ipport=6231", false),
            ("ip=bmc systems_uri=/s/1", "ip=bmc systems_uri=/s/2", false),
            ("ip=pdu plug=1,2", "ip=pdu plug=12", false),
            ("plug=vm zone=a", "plug=vm zone=b", false),
            ("status_file=a", "status_file=b", false),
        ] {
            assert_eq!(target(a).overlaps(&target(b)), same, "{a} and {b}");
            assert_eq!(target(b).overlaps(&target(a)), same, "{b} and {a}");
        }
    }
}
