//! Which Events the leader owes to claims.
//!
//! The ledger holds what the last Event of each finding said, and what is due is the difference to
//! the history. So there is no queue to overflow, and a finding that clears before its turn costs
//! nothing. A new leader fills its ledger from the Events that the cluster still has.

use std::collections::VecDeque;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use moorage_model::name::{key, split_key};
use moorage_model::text::{abridge, span};
use moorage_model::{Key, Name};
use moorage_proto::time::from_timestamp;
use moorage_proto::volumecache::v1::SubjectKind;

use super::confine::Confinement;
use super::finding::Found;
use super::history::{History, HistoryRecord};
use super::labels;
use super::selection::MOST_UNGROUPED;
use super::state::ClusterState;
use crate::graph::Graph;
use crate::objects::{Claim, FINDING_CLEARED, FINDING_OPENED};

/// How long the API server keeps an Event by default.
const EVENT_TTL: SignedDuration = SignedDuration::from_hours(1);
/// The least time from the Event that a finding cleared to one that it opened again.
const REOPEN_DELAY: SignedDuration = SignedDuration::from_mins(5);
/// Working out what is due reads every finding. While none changes, the result holds this long for
/// each.
const REUSE_PER_FINDING: SignedDuration = SignedDuration::from_millis(3);
/// With the rest of the message, this stays under an Event's 1,024 bytes.
const MOST_WORD_BYTES: usize = 800;
/// Ends each message, before the finding's id.
const ID_MARK: &str = " Finding ";

/// An Event on a claim, due or written.
#[derive(Clone, Debug)]
pub struct FindingEvent {
    pub claim: Key,
    pub claim_uid: Name,
    /// `FindingOpened` or `FindingCleared`.
    pub reason: &'static str,
    pub message: String,
    /// For one that is due, when the finding opened or cleared. For a stored one, its own time.
    pub time: Timestamp,
}

impl FindingEvent {
    /// The reasons that such Events have.
    pub const REASONS: [&str; 2] = [FINDING_OPENED, FINDING_CLEARED];

    /// Whether it says that the finding is open.
    pub fn opens(&self) -> bool {
        self.reason == FINDING_OPENED
    }

    /// The id of its finding.
    pub fn id(&self) -> &str {
        self.message.rsplit_once(ID_MARK).map_or("", |(_, id)| id)
    }
}

/// What a finding's last Event said.
#[derive(Debug)]
struct Written {
    open: bool,
    time: Timestamp,
}

/// An Event counts for the claim that it is on, so one that is forged elsewhere holds nothing back.
type LedgerKey = (String, Key, Name);

fn ledger_key(event: &FindingEvent) -> LedgerKey {
    (event.id().into(), event.claim.clone(), event.claim_uid.clone())
}

/// What has been written, for one term of a leader.
#[derive(Debug)]
pub struct EventDeduplicator {
    written: HashMap<LedgerKey, Written>,
    /// When the last write failed. Those go last, so that one namespace holds up no other.
    failed: HashMap<LedgerKey, Timestamp>,
    began: Timestamp,
    due: Option<Due>,
}

/// The Events that were due at one time, in order.
#[derive(Debug)]
struct Due {
    events: VecDeque<(LedgerKey, HistoryRecord)>,
    /// That of the history.
    revision: u64,
    time: Timestamp,
}

/// The first of a finding's claims that exists.
fn claim_of<'a>(found: &Found, graph: &'a Graph) -> Option<(Key, &'a Claim)> {
    let claims = found.owned().filter(|object| object.kind() == SubjectKind::Claim);
    claims
        .map(|it| key(&it.namespace, &it.name))
        .find_map(|key| Some((key.clone(), graph.claim(&key)?)))
}

impl EventDeduplicator {
    /// Takes over from earlier leaders. `stored` are their Events, if those could be listed.
    pub fn resume(
        stored: Option<Vec<FindingEvent>>,
        history: &History,
        graph: &Graph,
        now: Timestamp,
    ) -> Self {
        let mut ledger =
            Self { written: HashMap::default(), failed: HashMap::default(), began: now, due: None };
        for (id, record) in history.open() {
            let Some((key, claim)) = claim_of(&record.found, graph) else { continue };
            let since = record.found.finding.since.and_then(from_timestamp);
            let earliest = [record.opened, since, claim.created].into_iter().flatten().max();
            // Its Event may have been written and have expired.
            if stored.is_none() || earliest.is_none_or(|at| now.duration_since(at) > EVENT_TTL) {
                let written = Written { open: true, time: now };
                ledger.written.insert((id.clone(), key, claim.uid.clone()), written);
            }
        }
        let mut stored = stored.unwrap_or_default();
        stored.sort_by_key(|event| (event.time, !event.opens()));
        stored.iter().for_each(|event| ledger.wrote(event, event.time));
        ledger
    }

    /// Notes that `event` is stored.
    pub fn wrote(&mut self, event: &FindingEvent, time: Timestamp) {
        let key = ledger_key(event);
        self.due.take_if(|due| due.events.pop_front().is_none_or(|(first, _)| first != key));
        self.failed.remove(&key);
        self.written.insert(key, Written { open: event.opens(), time });
    }

    /// Notes that `event` could not be stored. It stays due.
    pub fn failed(&mut self, event: &FindingEvent, time: Timestamp) {
        self.failed.insert(ledger_key(event), time);
        self.due = None;
    }

    /// The first `most` of the Events that are due. Those of an outage wait for all others.
    pub fn due(
        &mut self,
        history: &History,
        state: ClusterState,
        most: usize,
    ) -> Vec<FindingEvent> {
        if !history.is_current() {
            return Vec::new();
        }
        let (revision, time) = (history.revision(), state.now);
        let reuse = REUSE_PER_FINDING.mul_f64(history.open().len() as f64);
        let holds =
            |due: &Due| due.revision == revision && time.duration_since(due.time).abs() < reuse;
        let due = self.due.take().filter(holds);
        let due = due.unwrap_or_else(|| Due { events: self.owed(history, state), revision, time });
        let first = due.events.iter().take(most);
        let events = first.map(|(key, record)| self.event(key.clone(), record, state)).collect();
        self.due = Some(due);
        events
    }

    fn owed(
        &mut self,
        history: &History,
        state: ClusterState,
    ) -> VecDeque<(LedgerKey, HistoryRecord)> {
        let (graph, now) = (&state.cache.graph, state.now);
        let age = |time: Timestamp| now.duration_since(time).abs();
        let is_open = |id: &String| history.open().contains_key(id);
        self.failed.retain(|_, time| age(*time) < EVENT_TTL);
        self.written.retain(|(id, key, uid), it| {
            let wanted = it.open || age(it.time) < REOPEN_DELAY;
            wanted && (graph.claim(key).is_some_and(|claim| claim.uid == *uid) || is_open(id))
        });

        let mut due: Vec<(LedgerKey, &HistoryRecord)> = Vec::new();
        for (id, record) in history.open() {
            if record.cleared.is_none()
                && !record.found.finding.ignored
                && let Some((key, claim)) = claim_of(&record.found, graph)
            {
                let key = (id.clone(), key, claim.uid.clone());
                due.extend((!self.written.contains_key(&key)).then_some((key, record)));
            }
        }
        let ended = |key: &LedgerKey, written: &Written| written.open && !is_open(&key.0);
        if self.written.iter().any(|(key, written)| ended(key, written)) {
            let cleared: HashMap<_, _> =
                history.cleared().map(|it| (&it.found.finding.id, it)).collect();
            // One that this replica never saw open may yet come back, as its grace starts over.
            self.written.retain(|key, written| match cleared.get(&key.0) {
                _ if !ended(key, written) => true,
                Some(record) => {
                    due.push((key.clone(), record));
                    true
                }
                None => age(written.time) < EVENT_TTL,
            });
        }
        due.sort_by_cached_key(|(key, record)| {
            let grouped = record.parent.as_ref().is_some_and(|it| it.size() > MOST_UNGROUPED);
            let severity = record.found.finding.severity;
            (self.failed.get(key).copied(), grouped, record.cleared, -severity, record.opened)
        });
        due.into_iter().map(|(key, record)| (key, record.clone())).collect()
    }

    fn event(
        &self,
        (id, claim, claim_uid): LedgerKey,
        record: &HistoryRecord,
        state: ClusterState,
    ) -> FindingEvent {
        let mut finding = record.found.at(record.cleared.unwrap_or(state.now));
        // Whoever may read this Event may not be allowed to see another namespace.
        Confinement { namespace: split_key(&claim).0, state, index: None }.finding(&mut finding);
        let (reason, severity) = (finding.reason(), labels::severity(finding.severity()));
        let since = finding.since.and_then(from_timestamp).or(record.opened);
        let message = match record.cleared {
            Some(cleared) => {
                let length =
                    since.map(|since| format!(", after {}", span(cleared.duration_since(since))));
                format!("{reason:?} cleared at {cleared:.0}{}.", length.unwrap_or_default())
            }
            None => {
                let since = since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
                let words = format!("{} {}", finding.message, finding.outlook_message);
                format!("{reason:?} ({severity}){since}: {}", abridge(&words, MOST_WORD_BYTES))
            }
        };
        FindingEvent {
            claim,
            claim_uid,
            reason: record.cleared.map_or(FINDING_OPENED, |_| FINDING_CLEARED),
            message: format!("{message}{ID_MARK}{id}"),
            time: record.cleared.or(record.opened).unwrap_or(self.began),
        }
    }
}
