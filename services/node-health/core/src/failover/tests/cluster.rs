//! One node as Kubernetes has it, with the truth that node-health cannot see.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use moorage_model::{Name, wire};

use super::event::Event;
use crate::live::{LiveNode, Pod};
use crate::node::{Health, Node, Reading};
use crate::taint::{OUT_OF_SERVICE, OutOfService};
use crate::time::after;
use crate::volumes::{NodeVolumes, VolumeUse};

/// The pod that a failover is to delete. The others must stay.
pub const DATABASE: &str = "database";

#[derive(Default)]
pub struct Cluster {
    pub live: LiveNode,
    pub pods: Vec<Pod>,
    pub attached: bool,
    /// The true time.
    pub now: Timestamp,
    /// Someone has truly said that the machine is off, and it has not stirred since.
    pub proven: bool,
    /// Since when the node has truly been Ready, or has not.
    pub since: Timestamp,
    pub boot_id: Name,
    skew: i64,
    serial: i64,
}

impl Cluster {
    pub fn new() -> Self {
        let pod = |uid: &str| Pod {
            uid: uid.into(),
            name: uid.into(),
            holds_volumes: true,
            ..Pod::default()
        };
        let everything = wire::Toleration { operator: "Exists".into(), ..Default::default() };
        let mut cluster = Self {
            live: LiveNode { lease_duration: Duration::from_secs(40), ..LiveNode::default() },
            pods: vec![
                Pod { claims: vec!["shop/data".into()], ..pod(DATABASE) },
                Pod { tolerations: vec![everything], ..pod("tolerant") },
                Pod { mirror: true, ..pod("static") },
                Pod { holds_volumes: false, ..pod("stateless") },
            ],
            attached: true,
            ..Self::default()
        };
        cluster.take(Event::Replace);
        cluster
    }

    pub fn take(&mut self, event: Event) {
        let exists = !self.live.node.uid.is_empty();
        match event {
            Event::Pass(seconds) => self.now = after(self.now, Duration::from_secs(seconds)),
            Event::SkewNode(seconds) => self.skew = seconds,
            Event::Reboot => {
                self.boot_id = self.fresh_name();
                if !exists {
                    let (uid, provider_id) = (self.fresh_name(), Name::new("machine"));
                    self.live.node =
                        Node { uid, provider_id, has_volumes: true, ..Node::default() };
                    self.since = self.now;
                }
                self.take(Event::Renew);
                self.take(Event::Report(Health::NotReady));
            }
            Event::Replace => {
                for event in [Event::DeleteNode, Event::Reboot, Event::Report(Health::Ready)] {
                    self.take(event);
                }
            }
            Event::Evict => self.pods.iter_mut().for_each(|pod| pod.terminating = true),
            Event::CollectPods if self.live.node.out_of_service != OutOfService::Absent => {
                self.pods.retain(|pod| !pod.terminating || !pod.uid.starts_with(DATABASE));
            }
            Event::Detach => self.attached &= self.pods.iter().any(|pod| pod.uid == DATABASE),
            Event::DeleteOtherPods => self.pods.retain(|pod| pod.uid.starts_with(DATABASE)),
            Event::NewPod => {
                let uid = format!("{DATABASE}-{}", self.fresh_name());
                self.pods.push(Pod { uid, holds_volumes: true, ..Pod::default() });
            }
            Event::Tolerate(seconds) => {
                let (key, operator) = (OUT_OF_SERVICE.into(), "Exists".into());
                let toleration_seconds = Some(seconds);
                self.pods[0].tolerations = vec![wire::Toleration {
                    key,
                    operator,
                    toleration_seconds,
                    ..Default::default()
                }];
            }
            // The Lease outlives its Node until it is collected.
            Event::Renew => (self.live.heartbeats.lease, self.proven) = (Some(self.stamp()), false),
            // Without a Node, a kubelet cannot post its status.
            _ if !exists => {}
            Event::Silence => self.turn(Health::Unreachable),
            Event::Report(health) => {
                if self.live.node.is_stand_in() {
                    self.take(Event::Renew);
                }
                (self.live.heartbeats.status, self.proven) = (Some(self.stamp()), false);
                self.live.node.boot_id = self.boot_id.clone();
                self.turn(health);
            }
            Event::Resume => {
                self.take(Event::Renew);
                self.take(Event::Report(Health::Ready));
            }
            Event::DeleteNode => {
                self.proven &= self.live.node.is_stand_in();
                if self.live.ready {
                    self.since = self.now;
                }
                (self.live.node, self.live.ready, self.live.heartbeats.status) = Default::default();
            }
            Event::OptOut(opted_out) if self.live.node.is_real() => {
                self.live.node.opted_out = opted_out
            }
            Event::ShutdownTaint(on) => self.live.node.shut_down = on,
            Event::ForeignTaint => {
                self.live.node.out_of_service = OutOfService::Foreign("x".into())
            }
            Event::RemoveTaint => self.live.node.out_of_service = OutOfService::Absent,
            _ => {}
        }
    }

    pub fn fresh_name(&mut self) -> Name {
        self.serial += 1;
        Name::new(&self.serial.to_string())
    }

    /// The time by the clock that stamps the Node, which never gives the same twice.
    fn stamp(&mut self) -> Timestamp {
        self.serial += 1;
        self.now + SignedDuration::from_secs(self.skew) + SignedDuration::from_micros(self.serial)
    }

    fn turn(&mut self, health: Health) {
        if self.live.node.reading.health != health {
            self.live.node.reading = Reading { health, transition_time: Some(self.stamp()) };
            if std::mem::replace(&mut self.live.ready, health == Health::Ready) != self.live.ready {
                self.since = self.now;
            }
        }
    }

    pub fn volumes(&self) -> NodeVolumes {
        let users = self.pods.iter().filter(|pod| pod.uid == DATABASE);
        let volume = VolumeUse {
            claims: vec![("claim".into(), "shop/data".into())],
            pods: users.map(|pod| (pod.uid.clone(), pod.key())).collect(),
            attachment: self.attached.then(|| "attachment".into()),
            ..VolumeUse::default()
        };
        let is_there = self.attached || !volume.pods.is_empty();
        NodeVolumes::Known(is_there.then(|| ("volume".into(), volume)).into_iter().collect())
    }
}
