//! What a YAML document's aliases stand for, within limits, so that a bomb is refused early.

use std::collections::HashMap;

/// kubectl writes no anchors. PyYAML writes one for each timestamp that repeats.
const MOST_ANCHORS: usize = 1_000_000;
const MOST_ALIASED_EVENTS: usize = 2_000_000;
const MOST_COPIED_MIB: usize = 256;

/// The values that have an anchor, by the parser's number for it.
#[derive(Default)]
pub struct Anchors {
    /// Each as JSON, with the number of events that it was made of.
    values: HashMap<usize, (String, usize)>,
    aliased_events: usize,
    copied_bytes: usize,
}

impl Anchors {
    pub fn define(&mut self, anchor: usize, json: String, events: usize) -> Result<(), String> {
        self.copied_bytes += json.len();
        self.values.insert(anchor, (json, events));
        self.check()
    }

    /// The JSON that an alias of `anchor` stands for.
    pub fn resolve(&mut self, anchor: usize) -> Result<&str, String> {
        let (json, events) =
            self.values.get(&anchor).ok_or("this alias is inside its own value")?;
        self.aliased_events += events;
        self.copied_bytes += json.len();
        self.check().map(|()| &**json)
    }

    /// How many events the aliases have stood for so far.
    pub fn aliased_events(&self) -> usize {
        self.aliased_events
    }

    fn check(&self) -> Result<(), String> {
        if self.values.len() > MOST_ANCHORS {
            Err(format!("this document has more than {MOST_ANCHORS} anchors"))
        } else if self.aliased_events > MOST_ALIASED_EVENTS {
            Err(format!("the aliases expand to more than {MOST_ALIASED_EVENTS} events"))
        } else if self.copied_bytes > MOST_COPIED_MIB << 20 {
            Err(format!("the anchors and aliases come to more than {MOST_COPIED_MIB} MiB"))
        } else {
            Ok(())
        }
    }
}
