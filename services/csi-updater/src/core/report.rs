//! The fleet as the API shows it.

use std::ops::Bound;

use moorage_model::Name;
use moorage_model::attach_limit::{PERIOD_ANNOTATION, Period, count_for};
use moorage_proto::csiupdater::v1::{
    AttachLimit, Publication, RefreshAttachLimitsResponse, RefreshState,
};
use moorage_proto::time;

use super::fleet::{Filter, Fleet};
use super::limit::{Failure, Limit};
use super::node::Node;
use super::rules::Rules;

const GATE: &str = "MutableCSINodeAllocatableCount";
const FIELD: &str = "spec.nodeAllocatableUpdatePeriodSeconds";

/// One driver on one node.
pub struct Row<'a> {
    pub name: &'a Name,
    pub driver: &'a Name,
    node: &'a Node,
    limit: &'a Limit,
    rules: &'a Rules,
}

impl Fleet {
    /// The rows that match, in order, after the one whose [`Row::key`] is `after`.
    pub fn select<'a>(
        &'a self,
        filter: Filter<'a>,
        after: &'a str,
    ) -> impl Iterator<Item = Row<'a>> {
        let after = after.split_once('/').unwrap_or_default();
        let range = match filter.node {
            "" => (Bound::Included(after.0), Bound::Unbounded),
            node => (Bound::Included(node), Bound::Included(node)),
        };
        let rows = self.nodes.range::<str, _>(range).flat_map(move |(name, node)| {
            let limits = node.limits.iter().filter(|(driver, _)| node.has(driver));
            limits.map(move |(driver, limit)| Row { name, driver, node, limit, rules: &self.rules })
        });
        rows.filter(move |row| {
            (row.name.as_str(), row.driver.as_str()) > after
                && (filter.driver.is_empty() || filter.driver == row.driver.as_str())
        })
    }

    /// How far a refresh of the rows that match has come.
    pub fn progress(&self, filter: Filter) -> RefreshAttachLimitsResponse {
        let mut progress = RefreshAttachLimitsResponse::default();
        for row in self.select(filter, "") {
            *match &row.limit.schedule {
                None => &mut progress.skipped,
                Some(schedule) if schedule.is_busy() => &mut progress.pending,
                Some(_) if row.failure().is_some() => &mut progress.failed,
                Some(_) if row.publication() == Publication::Pending => &mut progress.pending,
                Some(_) => &mut progress.refreshed,
            } += 1;
        }
        progress
    }

    /// Why the slots in use are unknown, if they are.
    pub fn usage_error(&self) -> Option<&str> {
        self.rules.usage.as_ref().err().map(String::as_str)
    }

    /// How many nodes have an agent.
    pub fn agents(&self) -> usize {
        self.nodes.values().filter(|node| !node.agents.is_empty()).count()
    }
}

impl Row<'_> {
    /// What a page token holds.
    pub fn key(&self) -> String {
        format!("{}/{}", self.name, self.driver)
    }

    pub fn state(&self) -> RefreshState {
        let agent = self.node.agents.last();
        match (self.rules.periods.get(self.driver), agent) {
            (None, _) => RefreshState::NoCsiDriver,
            (Some(Period::Unset), _) if self.rules.count_is_fixed() => RefreshState::GateOff,
            (Some(Period::Unset), _) => RefreshState::NoPeriod,
            (Some(Period::Invalid(_)), _) => RefreshState::InvalidPeriod,
            (_, None) => RefreshState::NoAgent,
            (_, Some(agent)) if !agent.plugins.contains_key(self.driver) => RefreshState::NoPlugin,
            _ if self.failure().is_some() => RefreshState::Failing,
            _ => RefreshState::Refreshing,
        }
    }

    pub fn is_overcommitted(&self) -> bool {
        let listed = self.node.context(self.driver, self.rules).listed().flatten();
        let allowed = self.limit.current().map_or(listed, count_for);
        allowed.zip(self.rules.used(self.name, self.driver)).is_some_and(|(most, used)| used > most)
    }

    pub fn message(&self) -> AttachLimit {
        let (entry, reading) = (self.node.entry(self.driver), self.limit.reading);
        let period = self.rules.periods.get(self.driver).and_then(Period::duration);
        AttachLimit {
            node: self.name.to_string(),
            driver: self.driver.to_string(),
            installed: entry.is_some(),
            published: entry.and_then(|entry| entry.count),
            live: reading.map(|reading| reading.live),
            used: self.rules.used(self.name, self.driver),
            overcommitted: self.is_overcommitted(),
            state: self.state().into(),
            publication: self.publication().into(),
            detail: self.detail(),
            period: period.map(time::duration),
            last_refresh_time: reading.map(|reading| time::timestamp(reading.time)),
            last_error: self.failure().map(|failure| failure.message.clone()).unwrap_or_default(),
            last_error_time: self.failure().map(|failure| time::timestamp(failure.time)),
        }
    }

    fn publication(&self) -> Publication {
        self.limit.publication(self.node.context(self.driver, self.rules))
    }

    fn failure(&self) -> Option<&Failure> {
        self.limit.poll_failure.as_ref().or(self.limit.write_failure.as_ref())
    }

    fn detail(&self) -> String {
        if let Some(Period::Invalid(why)) = self.rules.periods.get(self.driver) {
            return why.clone();
        }
        match (self.state(), self.publication()) {
            (RefreshState::NoCsiDriver, _) => "the driver has no CSIDriver object".into(),
            (RefreshState::GateOff, _) => {
                format!("{GATE} is off; annotate the CSIDriver with {PERIOD_ANNOTATION}")
            }
            (RefreshState::NoPeriod, _) => format!(
                "set {FIELD} on the CSIDriver, or where {GATE} is off, the annotation {PERIOD_ANNOTATION}"
            ),
            (RefreshState::NoAgent, _) => "no `moorage agent` is connected from the node".into(),
            (RefreshState::NoPlugin, _) => {
                let troubles = self.node.agents.last().into_iter().flat_map(|it| &it.troubles);
                let lead = "no plugin of the driver answers in the registration folder".to_owned();
                troubles.fold(lead, |all, trouble| format!("{all}; {trouble}"))
            }
            (_, Publication::Annotation) => {
                format!(
                    "{GATE} is off, so the live limit is in an annotation that kube-scheduler does not read"
                )
            }
            (_, Publication::ObservedOnly) => "not written: --observe-only is set".into(),
            (_, Publication::NotInstalled) => {
                "not written: kubelet has not listed the driver in the CSINode".into()
            }
            (_, Publication::Superseded) => {
                "the CSINode or the plugin changed after this reading; the next poll decides".into()
            }
            (_, Publication::Contested) => {
                "not written: another writer keeps undoing it; a refresh tries again".into()
            }
            (_, Publication::Refused) => format!(
                "not written: {GATE} is off; replace {FIELD} with the annotation {PERIOD_ANNOTATION}"
            ),
            _ => String::new(),
        }
    }
}
