//! In-tree volumes in a cluster that does not hand them to CSI drivers.
//!
//! Every Kubernetes that Moorage is installed on migrates them, so their records carry the CSI name.
//! A dump may be of an older cluster, whose nodes list the same disks under the in-tree plugin's.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use moorage_model::Name;

use super::store::Graph;
use crate::objects::migration::Plugin;
use crate::objects::source::{self, Attacher, Source};
use crate::objects::{Node, Object, PersistentVolume, Pod, PodVolume};

/// What the nodes show of migration.
#[derive(Default)]
struct Evidence {
    /// The in-tree names that nodes list, by plugin and disk.
    listed: HashMap<(Plugin, String), Name>,
    /// How the names of each such plugin start.
    prefixes: HashMap<Plugin, String>,
    /// The CSI drivers that are installed or in use.
    drivers: HashSet<Name>,
}

/// The part of an ID that its in-tree and its CSI form share.
fn disk(plugin: Plugin, id: &str) -> Cow<'_, str> {
    match plugin {
        Plugin::Ebs | Plugin::Gce => id.rsplit('/').next().unwrap_or(id).into(),
        // Azure ignores case in its IDs.
        Plugin::AzureDisk => id.to_lowercase().into(),
        _ => id.into(),
    }
}

impl Evidence {
    fn of(graph: &Graph) -> Self {
        let mut evidence = Self::default();
        for volume in graph.records.nodes.values().flat_map(Node::listed_volumes) {
            let Some(driver) = source::driver(volume) else { continue };
            let Some(plugin) = Plugin::named(driver) else {
                evidence.drivers.insert(Name::new(driver));
                continue;
            };
            let id = disk(plugin, &volume[driver.len() + 1..]);
            evidence.listed.insert((plugin, id.into()), volume.clone());
            evidence.prefixes.insert(plugin, driver.into());
        }
        let installed = graph.records.csi_nodes.values().flat_map(|node| &node.drivers);
        evidence.drivers.extend(installed.map(|it| it.driver.clone()));
        evidence
    }

    /// The in-tree form of `source`, if that is the one that this cluster uses.
    fn in_tree(&self, source: &Source) -> Option<Source> {
        let plugin = source.migration?.plugin;
        let (prefix, id) = (self.prefixes.get(&plugin)?, source::csi_parts(&source.volume)?.1);
        let id = disk(plugin, id).into_owned();
        let unlisted = format!("{prefix}/{id}");
        let volume = match self.listed.get(&(plugin, id)) {
            Some(listed) => listed.clone(),
            None if self.drivers.contains(&Name::new(plugin.driver())) => return None,
            None => Name::new(&unlisted),
        };
        Some(Source { volume, attacher: Attacher::InTree, migration: None })
    }

    fn pod(&self, pod: &Pod) -> Option<Pod> {
        let mut changed: Option<Pod> = None;
        for (index, volume) in pod.volumes.iter().enumerate() {
            if let PodVolume::Inline(source) = volume
                && let Some(source) = self.in_tree(source)
            {
                changed.get_or_insert_with(|| pod.clone()).volumes[index] =
                    PodVolume::Inline(source);
            }
        }
        changed
    }
}

impl Graph {
    /// Gives in-tree volumes their in-tree names where the nodes use those. It is for a graph that
    /// has all of its objects.
    #[doc(hidden)]
    pub fn undo_migration(&mut self) {
        let evidence = Evidence::of(self);
        if evidence.listed.is_empty() {
            return;
        }
        let volumes = self.records.persistent_volumes.iter().filter_map(|(key, volume)| {
            let source = evidence.in_tree(&volume.source)?;
            Some((key, Object::PersistentVolume(PersistentVolume { source, ..volume.clone() })))
        });
        let pods = self.records.pods.iter();
        let pods = pods.filter_map(|(key, pod)| Some((key, Object::Pod(evidence.pod(pod)?))));
        let changed: Vec<_> = volumes.chain(pods).map(|(key, it)| (key.clone(), it)).collect();
        for (key, object) in changed {
            self.apply(key, object);
        }
    }
}
