//! The demo's cluster, with simulated nodes or with real ones.

use std::ops::Deref;

use anyhow::{Context, Result};
use moorage_e2e::{Builder, Driver, Machine, Plugin, Process, RealCluster, Sandbox, Simulation};

/// The name and zone of each node.
pub const NODES: [(&str, &str); 3] = [("node-1", "east"), ("node-2", "east"), ("node-3", "west")];

pub enum DemoCluster {
    Simulated { nodes: Vec<(Machine, Plugin)>, simulation: Box<Simulation>, sandbox: Box<Sandbox> },
    Real(RealCluster),
}

impl DemoCluster {
    pub async fn start(builder: Builder, real_nodes: bool) -> Result<Self> {
        if real_nodes {
            return Ok(Self::Real(RealCluster::start_with(builder, &NODES).await?));
        }
        let sandbox = Box::new(builder.controllers().start().await?);
        let simulation = Simulation::start(&sandbox).await?;
        let mut nodes = Vec::new();
        for (name, zone) in NODES {
            let plugin = sandbox.plugin(name, Driver::NAME, Driver::ATTACH_LIMIT.into())?;
            nodes.push((simulation.add_node(name, zone).await?, plugin));
        }
        Ok(Self::Simulated { nodes, simulation: Box::new(simulation), sandbox })
    }

    /// What in it is not real.
    pub fn caveat(&self) -> &'static str {
        match self {
            Self::Simulated { .. } => "Only the kubelets and the CSI driver are simulated.",
            Self::Real(_) => {
                "The kubelets, containers and mounts are real. Disks are loop devices."
            }
        }
    }

    pub fn driver(&self) -> &Driver {
        match self {
            Self::Simulated { simulation, .. } => simulation.driver(),
            Self::Real(cluster) => cluster.driver(),
        }
    }

    pub async fn start_agent(&self, node: &str, csi_updater: &str) -> Result<Process> {
        match self {
            Self::Simulated { sandbox, .. } => sandbox.agent(node, csi_updater).await,
            Self::Real(cluster) => cluster.node(node)?.agent(csi_updater).await,
        }
    }

    /// How many volumes a node has mounted.
    pub fn mounted(&self, node: &str) -> Result<usize> {
        Ok(match self {
            Self::Simulated { nodes, .. } => find(nodes, node)?.0.mounted().len(),
            Self::Real(cluster) => cluster.node(node)?.mounted().len(),
        })
    }

    pub fn set_limit(&self, node: &str, limit: u32) -> Result<()> {
        match self {
            Self::Simulated { nodes, .. } => find(nodes, node)?.1.set_limit(limit.into()),
            Self::Real(cluster) => cluster.node(node)?.set_limit(limit),
        }
        Ok(())
    }

    pub async fn power_off(&self, node: &str) -> Result<()> {
        match self {
            Self::Simulated { nodes, .. } => find(nodes, node)?.0.power_off().await,
            Self::Real(cluster) => cluster.node(node)?.power_off().await?,
        }
        Ok(())
    }

    pub async fn boot(&self, node: &str) -> Result<()> {
        match self {
            Self::Simulated { nodes, .. } => find(nodes, node)?.0.reboot().await,
            Self::Real(cluster) => cluster.node(node)?.boot().await,
        }
    }
}

impl Deref for DemoCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        match self {
            Self::Simulated { sandbox, .. } => sandbox,
            Self::Real(cluster) => cluster,
        }
    }
}

fn find<'a>(nodes: &'a [(Machine, Plugin)], name: &str) -> Result<&'a (Machine, Plugin)> {
    nodes.iter().find(|(machine, _)| machine.name() == name).context("no such node")
}
