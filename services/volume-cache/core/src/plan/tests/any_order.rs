//! Plans against every run of a scheduler, in a model of the rules that shares no code with them.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::*;

const ZONES: [&str; 2] = ["east", "west"];

#[derive(Debug)]
struct Node {
    zone: usize,
    slots: usize,
    /// Its free local volumes, which take no slot.
    disks: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    None,
    OnePerHost,
    OnePerZone,
    Spread,
}

#[derive(Debug)]
struct Pod {
    app: usize,
    rule: Rule,
    zone: Option<usize>,
    slots: usize,
    disks: usize,
    /// A node that its affinity excludes.
    shuns: Option<usize>,
}

/// The node `old`, which is in zone 0, has all the pods.
#[derive(Debug)]
struct Model {
    nodes: Vec<Node>,
    pods: Vec<Pod>,
}

type Placements = Vec<Option<usize>>;

impl Model {
    fn new(rng: &mut Rng) -> Self {
        let node = |rng: &mut Rng| Node {
            zone: rng.usize(..2),
            slots: rng.usize(1..5),
            disks: rng.usize(..3),
        };
        let nodes: Vec<_> = (0..rng.usize(2..5)).map(|_| node(rng)).collect();
        let choices =
            [Rule::None, Rule::None, Rule::None, Rule::OnePerHost, Rule::OnePerZone, Rule::Spread];
        let (rules, most_slots) = ([(); 3].map(|()| choices[rng.usize(..6)]), rng.usize(1..4));
        let pods = (0..rng.usize(2..6)).map(|_| {
            let (app, disks) = (rng.usize(..3), usize::from(rng.usize(..4) == 0));
            let slots = rng.usize(1 - disks..=most_slots);
            let zone = (slots > 0 && rng.bool()).then(|| rng.usize(..2));
            let shuns = (rules[app] != Rule::Spread && rng.usize(..3) == 0)
                .then(|| rng.usize(..nodes.len()));
            Pod { app, rule: rules[app], zone, slots, disks, shuns }
        });
        Self { pods: pods.collect(), nodes }
    }

    fn fits(&self, placements: &Placements, pod: &Pod, at: usize) -> bool {
        let placed =
            || self.pods.iter().zip(placements).filter_map(|(pod, node)| Some((pod, (*node)?)));
        let used = |need: fn(&Pod) -> usize| {
            need(pod) + placed().filter(|it| it.1 == at).map(|it| need(it.0)).sum::<usize>()
        };
        let siblings = || placed().filter(|it| it.0.app == pod.app).map(|it| it.1);
        let in_zone = |zone| siblings().filter(|it| self.nodes[*it].zone == zone).count();
        let (node, zones) = (&self.nodes[at], self.nodes.iter().map(|it| it.zone).chain([0]));
        let welcome = match pod.rule {
            Rule::None => true,
            Rule::OnePerHost => siblings().all(|it| it != at),
            Rule::OnePerZone => in_zone(node.zone) == 0,
            Rule::Spread => zones.map(in_zone).min() == Some(in_zone(node.zone)),
        };
        welcome
            && used(|it| it.slots) <= node.slots
            && used(|it| it.disks) <= node.disks
            && pod.zone.is_none_or(|zone| zone == node.zone)
            && pod.shuns != Some(at)
    }

    /// For each way in which a scheduler can end, the pods that it has left out.
    fn ends(&self) -> BTreeSet<Vec<usize>> {
        let (mut open, mut seen, mut ends) =
            (vec![vec![None; self.pods.len()]], HashSet::new(), BTreeSet::new());
        while let Some(placements) = open.pop() {
            let waiting: Vec<_> =
                (0..placements.len()).filter(|pod| placements[*pod].is_none()).collect();
            let steps =
                waiting.iter().flat_map(|pod| (0..self.nodes.len()).map(|node| (*pod, node)));
            let steps: Vec<_> = steps
                .filter(|(pod, node)| self.fits(&placements, &self.pods[*pod], *node))
                .collect();
            ends.extend(steps.is_empty().then_some(waiting));
            for (pod, node) in steps {
                let mut next = placements.clone();
                next[pod] = Some(node);
                open.extend(seen.insert(next.clone()).then_some(next));
            }
        }
        ends
    }

    fn world(&self) -> World {
        let names: Vec<_> = (0..self.nodes.len()).map(|index| format!("n{index}")).collect();
        let nodes = names
            .iter()
            .zip(&self.nodes)
            .map(|(name, it)| (&**name, ZONES[it.zone], it.slots as i32));
        let mut world = World::new(&Vec::from_iter(nodes.chain([("old", ZONES[0], 99)])));
        for (name, node) in names.iter().zip(&self.nodes) {
            let disk = |index| parts::free(&format!("{name}.{index}"), name, 1);
            world.add(
                (0..node.disks)
                    .map(|it| with(disk(it), json!({"spec": {"csi": null, "local": {}}}))),
            );
        }
        for (index, pod) in self.pods.iter().enumerate() {
            let (app, name) = (format!("app{}", pod.app), format!("app{}-{index}", pod.app));
            world.pod(&name, "old", pod.zone.map_or("", |zone| ZONES[zone]), pod.slots);
            if pod.disks > 0 {
                world.ephemeral(&name, "local", 1);
            }
            if let Some(shunned) = pod.shuns {
                let others = names.iter().map(String::as_str).filter(|it| *it != names[shunned]);
                let affinity = required(one_of(HOST, &Vec::from_iter(others)));
                world.spec(&name, json!({"affinity": {"nodeAffinity": affinity}}));
            }
            match pod.rule {
                Rule::None => &mut world,
                Rule::OnePerHost => world.repel(&name, &app, HOST),
                Rule::OnePerZone => world.repel(&name, &app, ZONE),
                Rule::Spread => world.spread(&name, json!({})),
            };
        }
        world
    }
}

#[test]
fn no_run_of_a_scheduler_contradicts_a_plan() {
    // Of the pods that get a node in every run: how many there are, and how many are said to move.
    let (mut safe, mut cleared, mut contested) = (0, 0, 0);
    for seed in 0..1000 {
        let model = Model::new(&mut Rng::with_seed(seed));
        let (plan, ends) = (model.world().drain(), model.ends());
        let context =
            || format!("seed {seed}: {model:?}\nends: {ends:?}\n{}", model.world().fates());
        let fewest = ends.iter().map(Vec::len).min().unwrap() as i32;
        assert!(
            plan.stranded_count == fewest || plan.search_cut_short && plan.stranded_count > fewest,
            "{}",
            context()
        );
        for pod in &plan.pods {
            let index: usize = name(pod).split_once('-').unwrap().1.parse().unwrap();
            let left_out = ends.iter().filter(|end| end.contains(&index)).count();
            let holds = match pod.outcome() {
                PodOutcome::Moves => left_out == 0,
                PodOutcome::Stranded if pod.contested => left_out > 0,
                PodOutcome::Stranded => left_out == ends.len(),
                _ => left_out < ends.len(),
            };
            assert!(holds, "{}, {}", name(pod), context());
            safe += usize::from(left_out == 0);
            cleared += usize::from(pod.outcome() == PodOutcome::Moves);
            contested += usize::from(pod.contested);
        }
    }
    println!("{cleared} of {safe} safe pods were cleared; {contested} were contested");
    assert!(cleared * 4 > safe * 3 && contested > 200, "{cleared} of {safe}, {contested}");
}
