//! What the core asks the controller to do, and how that went.

use std::time::Instant;

use jiff::Timestamp;
use moorage_model::Name;
use moorage_runtime::events::Notice;

/// One moment, on the clock for timers and on the clock for people.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub time: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), time: Timestamp::now() }
    }
}

/// One call of `NodeGetInfo`, through the agent in `session`.
#[derive(Clone, Debug)]
pub struct Poll {
    pub session: u64,
    pub driver: Name,
    pub id: u64,
}

/// What is to be done now, apart from writes, which are taken as there is room for them.
#[derive(Debug, Default)]
pub struct Actions {
    pub polls: Vec<Poll>,
    pub notices: Vec<Notice>,
}

/// How a write went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Stored,
    /// The CSINode has changed or gone.
    Outdated,
    /// The API server has `MutableCSINodeAllocatableCount` off.
    CountIsFixed,
    Failed(String),
}
