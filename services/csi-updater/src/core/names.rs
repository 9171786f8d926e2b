//! What may be a node's or a driver's name. Agents and plugins name themselves, so both are checked.

/// Accepts a DNS subdomain, as Kubernetes does for a Node.
pub fn node(name: &str) -> Result<String, String> {
    if is_subdomain(name, 253) {
        Ok(name.to_owned())
    } else {
        Err("must be a Node's name: lower-case letters, digits, '-' and '.'".into())
    }
}

/// Whether Kubernetes would accept `name` for a CSI driver.
pub fn is_driver(name: &str) -> bool {
    is_subdomain(&name.to_ascii_lowercase(), 63)
}

fn is_subdomain(name: &str, longest: usize) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= longest && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kubernetes_rules() {
        assert!(node("ip-10-0-0-1.ec2.internal").is_ok());
        assert!(is_driver("EBS.csi.aws.com"));
        assert!(node("Node").is_err());
        assert!(!is_driver(&"a".repeat(64)));
        for wrong in ["", "a..b", "-a", "a-", "a/b", "a b", "a\"b", "é"] {
            assert!(node(wrong).is_err() && !is_driver(wrong), "{wrong}");
        }
    }
}
