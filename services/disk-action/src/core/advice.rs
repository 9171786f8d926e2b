//! What to tell a rule's author.
//!
//! Advice never changes what a rule matches. A guess at why a valid glob finds nothing is offered
//! only while it does find nothing, so a rule that works is never called broken.

use std::sync::LazyLock;

use moorage_proto::diskaction::v1::{Warning, WarningReason};

use crate::core::disk::Disk;
use crate::core::glob::Glob;
use crate::core::rule::{Rule, excerpt};

/// Marks of a regular expression, which a glob takes literally.
const REGEX_MARKS: [&str; 10] = ["^", "$", "(", "|", "+", ".*", ".?", ".{", r"\d", r"\w"];

/// Sets of names that the kernel hands out in the order in which it finds devices.
static FAMILIES: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let mut families = Vec::new();
    for stem in ["sd", "sda", "vd", "xvd", "hd"] {
        families.push(('a'..='z').map(|letter| format!("/dev/{stem}{letter}")).collect());
    }
    let plain = ["dm-", "md", "rbd", "nbd", "loop", "mmcblk"].map(|stem| (stem, ""));
    for (stem, tail) in plain.into_iter().chain([("nvme", "n1"), ("nvme", "n2")]) {
        for numbers in [0..10, 10..100] {
            families.push(numbers.map(|number| format!("/dev/{stem}{number}{tail}")).collect());
        }
    }
    families
});

/// Why `rule` is written so that it matches nothing, if it is.
pub fn why_unmatched<'a>(rule: &Rule, mut disks: impl Iterator<Item = &'a Disk>) -> Option<String> {
    let why = match rule.error() {
        Some(error) => error.to_string(),
        None => {
            let (glob, pattern) = (rule.glob()?, &rule.conditions().device_path);
            let slip = slip(pattern)?;
            if disks.any(|disk| glob.matches(&disk.device_path)) {
                return None;
            }
            format!("devicePath \"{}\" {slip}", excerpt(pattern))
        }
    };
    Some(format!("The rule matches nothing: {why}"))
}

/// The mistake that `pattern` looks like.
fn slip(pattern: &str) -> Option<&'static str> {
    let unclassed = pattern.replace("[^", "[");
    if REGEX_MARKS.iter().any(|mark| unclassed.contains(mark)) || pattern.ends_with('.') {
        Some("looks like a regular expression, but is read as a glob, such as /dev/sd*")
    } else if pattern.contains(',') && !pattern.contains('{') {
        Some("looks like a list, which needs braces, such as /dev/{sda,sdb}")
    } else if pattern.contains(char::is_whitespace) {
        Some("holds white space, which is matched like any other character")
    } else if !pattern.starts_with(['/', '*', '?', '[', '{', '\\']) {
        Some("must match the whole path, which starts with /dev/")
    } else if pattern.starts_with("/dev/disk/") {
        Some("names a link, but only a disk's spec.devicePath is matched, not its devLinks")
    } else {
        None
    }
}

/// Everything that is wrong or risky about `rule`.
pub fn warnings<'a>(rule: &Rule, disks: impl Iterator<Item = &'a Disk>) -> Vec<Warning> {
    if let Some(message) = why_unmatched(rule, disks) {
        return vec![warning(WarningReason::MatchesNothing, message)];
    }
    let mut warnings = Vec::new();
    if let Some(name) = rule.glob().and_then(singled_out) {
        let message = format!(
            "The name {name} is not stable: after a reboot it can belong to another disk, which \
             would be reserved too. The rule also applies on every node"
        );
        warnings.push(warning(WarningReason::UnstableName, message));
    }
    if rule.conditions().device_path.contains("[^") {
        let message = "[^a] matches ^ or a; to match anything but a, write [!a]";
        warnings.push(warning(WarningReason::MisleadingGlob, message.into()));
    }
    warnings
}

/// A name that `glob` matches while it skips another that the same disk could get.
fn singled_out(glob: &Glob) -> Option<&'static String> {
    let mut split = FAMILIES.iter().filter(|names| names.iter().any(|name| !glob.matches(name)));
    split.find_map(|names| names.iter().find(|name| glob.matches(name)))
}

pub fn warning(reason: WarningReason, message: String) -> Warning {
    Warning { reason: reason.into(), message }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::rule::tests::rule;

    fn reasons(pattern: &str) -> Vec<WarningReason> {
        warnings(&rule(0, 0, pattern), [].iter()).iter().map(Warning::reason).collect()
    }

    #[test]
    fn a_rule_that_matches_nothing_is_told_why() {
        let cases = [
            (rule(1 << 30, 2 << 30, ""), "smaller than minCapacity (1Gi) and larger than"),
            (rule(0, 0, ""), "sets none of"),
            (rule(0, 0, "/dev/sd["), "not a valid glob: a [ is never closed"),
            (rule(0, 0, "^/dev/sd.*"), "regular expression"),
            (rule(0, 0, "/dev/sd.*"), "regular expression"),
            (rule(0, 0, "/dev/sd."), "regular expression"),
            (rule(0, 0, "/dev/sd[a-z]+"), "regular expression"),
            (rule(0, 0, "/dev/(sda|sdb)"), "regular expression"),
            (rule(0, 0, r"/dev/rbd\d"), "regular expression"),
            (rule(0, 0, "/dev/sda,/dev/sdb"), "needs braces"),
            (rule(0, 0, "/dev/sda "), "white space"),
            (rule(0, 0, "sda"), "whole path"),
            (rule(0, 0, "/dev/disk/by-id/wwn-*"), "not its devLinks"),
        ];
        for (rule, why) in cases {
            let said = why_unmatched(&rule, [].iter()).unwrap();
            assert!(said.contains(why), "{said}");
        }
    }

    #[test]
    fn an_odd_glob_that_finds_a_disk_is_not_called_broken() {
        let disk = Disk { device_path: "/dev/etherd/e1.1".into(), ..Default::default() };
        assert_eq!(why_unmatched(&rule(0, 0, "/dev/etherd/e1.*"), [disk].iter()), None);
    }

    #[test]
    fn picking_among_kernel_names_is_unstable_and_taking_them_all_is_not() {
        for pattern in ["/dev/sdb", "/dev/sd[a-c]", "/dev/sda*", "/dev/nvme1n1", "*/vd[!a]"] {
            assert_eq!(reasons(pattern), [WarningReason::UnstableName], "{pattern}");
        }
        for pattern in ["/dev/rbd*", "/dev/sd?", "/dev/nvme*n1", "*", "/dev/{rbd,nbd}*"] {
            assert_eq!(reasons(pattern), [], "{pattern}");
        }
        assert!(reasons("/dev/sd[^a]").contains(&WarningReason::MisleadingGlob));
    }
}
