//! The randomness of one seed.

use std::collections::HashMap;

pub struct Dice {
    rng: fastrand::Rng,
    leanings: HashMap<&'static str, f64>,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), leanings: HashMap::new() }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Like [`chance`](Self::chance), but each seed leaves some features out and has much of
    /// others. With everything in every cluster, the first refusal would hide all later ones.
    pub fn feature(&mut self, name: &'static str, probability: f64) -> bool {
        let drawn = self.pick(&[0.0, 0.0, 1.0, 1.0, 3.0]);
        let leaning = *self.leanings.entry(name).or_insert(drawn);
        self.chance(probability * leaning)
    }

    pub fn between(&mut self, least: usize, most: usize) -> usize {
        // usize would make a seed mean another cluster on a 32-bit machine.
        self.rng.u32(least as u32..=most as u32) as usize
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)].clone()
    }

    /// Between one and `most` of `choices`, none twice, in any order.
    pub fn several<T: Clone>(&mut self, choices: &[T], most: usize) -> Vec<T> {
        let mut chosen = self.shuffled(choices);
        chosen.truncate(self.between(1, most));
        chosen
    }

    pub fn shuffled<T: Clone>(&mut self, choices: &[T]) -> Vec<T> {
        let mut all = choices.to_vec();
        self.rng.shuffle(&mut all);
        all
    }

    /// A number of GiB, in one of the ways to write it.
    pub fn size(&mut self, gibibytes: usize) -> String {
        match self.between(0, 5) {
            0 => format!("{}Mi", gibibytes * 1024),
            1 => ((gibibytes as u64) << 30).to_string(),
            // 7% less, so it misses an equal request and never ties with another size.
            2 => format!("{gibibytes}G"),
            _ => format!("{gibibytes}Gi"),
        }
    }
}
