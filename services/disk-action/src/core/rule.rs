//! A rule's conditions, with HwameiStor's meaning.
//!
//! The conditions that are set must all hold. The capacities name what is acceptable for use, so a
//! rule matches the disks *outside* them: `minCapacity` those below, `maxCapacity` those above.

use moorage_model::text::clip;
use moorage_model::{Name, quantity};

use crate::core::disk::{Disk, Identity};
use crate::core::glob::{Glob, GlobError};

/// The one action that HwameiStor defines.
pub const RESERVE: &str = "reserve";

/// One LocalDiskAction.
#[derive(Clone, Debug)]
pub struct Action {
    pub identity: Identity,
    pub generation: i64,
    pub rule: Rule,
    /// Its `status.latestMatchedLds`.
    pub latest: Vec<Name>,
}

/// A `spec.rule` as written, in which 0 and "" are unset.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Conditions {
    pub min_capacity: i64,
    pub max_capacity: i64,
    pub device_path: String,
}

/// Why a rule cannot match any disk, now or later.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("it has no spec")]
    NoSpec,
    #[error("its action is {0:?}, and the only action is \"reserve\"")]
    UnknownAction(String),
    #[error("it sets none of minCapacity, maxCapacity and devicePath")]
    NoCondition,
    #[error(
        "no disk is both smaller than minCapacity ({}) and larger than maxCapacity ({}); to \
         reserve the disks outside a range, write one rule for each bound",
        quantity::format(*min), quantity::format(*max)
    )]
    NothingBetween { min: i64, max: i64 },
    #[error("no disk is smaller than minCapacity ({0})")]
    NothingSmaller(i64),
    #[error("no disk is larger than maxCapacity ({0})")]
    NothingLarger(i64),
    #[error("devicePath \"{pattern}\" is not a valid glob: {error}")]
    BrokenGlob { pattern: String, error: GlobError },
}

/// Conditions that are ready to be tried on disks.
#[derive(Clone, Debug)]
pub struct Rule {
    conditions: Conditions,
    /// The glob, if a path is set; or why nothing can match.
    compiled: Result<Option<Glob>, RuleError>,
}

impl Rule {
    pub fn new(conditions: Conditions) -> Self {
        Self { compiled: compile(&conditions), conditions }
    }

    /// A rule that matches nothing for a reason outside its conditions.
    pub fn flawed(conditions: Conditions, error: RuleError) -> Self {
        Self { conditions, compiled: Err(error) }
    }

    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    pub fn error(&self) -> Option<&RuleError> {
        self.compiled.as_ref().err()
    }

    pub fn glob(&self) -> Option<&Glob> {
        self.compiled.as_ref().ok()?.as_ref()
    }

    pub fn matches(&self, disk: &Disk) -> bool {
        let Conditions { min_capacity: min, max_capacity: max, .. } = self.conditions;
        self.error().is_none()
            && (min == 0 || disk.capacity < min)
            && (max == 0 || disk.capacity > max)
            && self.glob().is_none_or(|glob| glob.matches(&disk.device_path))
    }

    /// The disks that it matches, in words, such as `disks smaller than 10Gi at /dev/sd*`.
    pub fn summary(&self) -> String {
        let Conditions { min_capacity: min, max_capacity: max, device_path } = &self.conditions;
        let larger = (*max > 0).then(|| format!(" larger than {}", quantity::format(*max)));
        let smaller = (*min != 0).then(|| format!(" smaller than {}", quantity::format(*min)));
        let size = larger.into_iter().chain(smaller).collect::<Vec<_>>().join(" and");
        match device_path.as_str() {
            _ if self.error().is_some() => "nothing".to_owned(),
            "" if size.is_empty() => "every disk".to_owned(),
            "" => format!("disks{size}"),
            path => format!("disks{size} at {}", excerpt(path)),
        }
    }
}

/// A pattern, short enough to leave room in a message for what is wrong with it.
pub fn excerpt(pattern: &str) -> String {
    clip(pattern, 200).into_owned()
}

fn compile(conditions: &Conditions) -> Result<Option<Glob>, RuleError> {
    let &Conditions { min_capacity: min, max_capacity: max, ref device_path } = conditions;
    if *conditions == Conditions::default() {
        Err(RuleError::NoCondition)
    } else if min < 0 {
        Err(RuleError::NothingSmaller(min))
    } else if min != 0 && max != 0 && min - 1 <= max {
        Err(RuleError::NothingBetween { min, max })
    } else if max == i64::MAX {
        Err(RuleError::NothingLarger(max))
    } else if device_path.is_empty() {
        Ok(None)
    } else {
        let broken = |error| RuleError::BrokenGlob { pattern: excerpt(device_path), error };
        Glob::new(device_path).map(Some).map_err(broken)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn rule(min_capacity: i64, max_capacity: i64, device_path: &str) -> Rule {
        Rule::new(Conditions { min_capacity, max_capacity, device_path: device_path.into() })
    }

    fn disk(capacity: i64, path: &str) -> Disk {
        Disk { capacity, device_path: path.into(), ..Default::default() }
    }

    #[test]
    fn capacities_name_what_is_acceptable_so_the_rest_is_matched() {
        let cases: [(i64, i64, &[i64], &str); 7] = [
            (20, 0, &[0, 10], "disks smaller than 20"),
            (0, 20, &[30], "disks larger than 20"),
            (30, 10, &[20], "disks larger than 10 and smaller than 30"),
            (10, 30, &[], "nothing"),
            (20, 20, &[], "nothing"),
            (0, -1, &[0, 10, 20, 30], "every disk"),
            (0, 0, &[], "nothing"),
        ];
        for (min, max, expected, summary) in cases {
            let rule = rule(min, max, "");
            let mut sizes = vec![0, 10, 20, 30];
            sizes.retain(|size| rule.matches(&disk(*size, "/dev/sda")));
            assert_eq!((&*sizes, &*rule.summary()), (expected, summary));
        }
    }

    #[test]
    fn conditions_must_all_hold() {
        let rule = rule(20, 0, "/dev/rbd*");
        assert!(rule.matches(&disk(10, "/dev/rbd0")));
        assert!(!rule.matches(&disk(30, "/dev/rbd0")));
        assert!(!rule.matches(&disk(10, "/dev/sda")));
    }

    #[test]
    fn bounds_are_flawed_exactly_when_no_size_is_within_them() {
        let bounds = [i64::MIN, -2, -1, 0, 1, 2, 3, 4, i64::MAX - 1, i64::MAX];
        for (min, max) in bounds.into_iter().flat_map(|min| bounds.map(|max| (min, max))) {
            let within = |size: i64| (min == 0 || size < min) && (max == 0 || size > max);
            let possible = (min, max) != (0, 0) && (0..6).chain([i64::MAX]).any(within);
            assert_eq!(rule(min, max, "").error().is_none(), possible, "min {min}, max {max}");
        }
    }
}
