//! A node, cut down to what the map draws.

use moorage_proto::volumecache::v1::{Node, NodePresence, Slots};
use serde::Serialize;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Tile {
    name: String,
    zone: String,
    health: Health,
    volumes: i32,
    /// The slots of the driver that is nearest to its limit, if any has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    slots: Option<[i32; 2]>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ready,
    Unready,
    /// The Node is deleted, and volumes are still on it.
    Gone,
    /// Only declarations name it, or no Node was looked at.
    Unknown,
}

impl Tile {
    pub fn new(node: Node, lacks_nodes: bool) -> Self {
        let health = match node.presence() {
            NodePresence::Present if node.ready => Health::Ready,
            NodePresence::Present => Health::Unready,
            NodePresence::Missing if !lacks_nodes => Health::Gone,
            _ => Health::Unknown,
        };
        let limited = |slots: &Slots| Some([slots.used, slots.allowed?]);
        // A limit of 0 leaves no room, however few are used.
        let share = |&[used, allowed]: &[i32; 2]| match allowed {
            0 => f64::from(used) + 1.0,
            _ => f64::from(used) / f64::from(allowed),
        };
        let slots =
            node.slots.iter().filter_map(limited).max_by(|a, b| share(a).total_cmp(&share(b)));
        Self { name: node.name, zone: node.zone, health, volumes: node.volume_count, slots }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_that_is_nearest_to_its_limit_is_drawn() {
        let drawn = |drivers: &[(i32, Option<i32>)]| {
            let slots = |&(used, allowed)| Slots { used, allowed, ..Default::default() };
            let slots = drivers.iter().map(slots).collect();
            Tile::new(Node { slots, ..Default::default() }, false).slots
        };
        assert_eq!(drawn(&[(20, Some(40)), (3, Some(4)), (90, None)]), Some([3, 4]));
        assert_eq!(drawn(&[(0, Some(0)), (3, Some(4))]), Some([0, 0]));
        assert_eq!(drawn(&[(90, None)]), None);
    }

    #[test]
    fn a_node_is_gone_only_if_nodes_were_looked_at() {
        let missing = Node { presence: NodePresence::Missing.into(), ..Default::default() };
        assert_eq!(Tile::new(missing.clone(), false).health, Health::Gone);
        assert_eq!(Tile::new(missing, true).health, Health::Unknown);
    }
}
