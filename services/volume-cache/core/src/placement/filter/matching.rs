//! Giving each claim a volume of its own, from a short list per claim.

/// For each claim the volumes that it could take, best first, and the one that it has.
pub struct Matching<V> {
    pub options: Vec<Vec<V>>,
    pub taken: Vec<Option<V>>,
}

impl<V: Copy + PartialEq> Matching<V> {
    pub fn new(claims: usize) -> Self {
        Self { options: vec![Vec::new(); claims], taken: vec![None; claims] }
    }

    /// Each claim in turn takes its best volume that is left, as in kube-scheduler.
    pub fn greedy(&mut self) {
        self.taken.fill(None);
        for claim in 0..self.taken.len() {
            self.taken[claim] = self.best_left(claim);
        }
    }

    /// Serves as many claims as can be served, and earlier ones in `order` before later ones. A
    /// claim that has a volume may be moved to another, but is never left without.
    pub fn maximal(&mut self, order: impl IntoIterator<Item = usize>) {
        self.taken.fill(None);
        for claim in order {
            self.augment(claim, &mut Vec::new());
        }
    }

    fn best_left(&self, claim: usize) -> Option<V> {
        self.options[claim].iter().copied().find(|volume| !self.taken.contains(&Some(*volume)))
    }

    fn augment(&mut self, claim: usize, asked: &mut Vec<usize>) -> bool {
        if let Some(volume) = self.best_left(claim) {
            self.taken[claim] = Some(volume);
            return true;
        }
        asked.push(claim);
        for option in 0..self.options[claim].len() {
            let volume = Some(self.options[claim][option]);
            let holder = self.taken.iter().position(|taken| *taken == volume);
            if holder.is_some_and(|holder| !asked.contains(&holder) && self.augment(holder, asked))
            {
                self.taken[claim] = volume;
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Tries every assignment, and returns who is served in the one that favours earlier claims.
    fn best_served(options: &[Vec<u8>], used: u8) -> Vec<bool> {
        let Some((first, rest)) = options.split_first() else { return Vec::new() };
        let left = first.iter().filter(|volume| used & (1 << **volume) == 0);
        let served = left.map(|volume| (true, best_served(rest, used | 1 << volume)));
        let (first, rest) = served.chain([(false, best_served(rest, used))]).max().unwrap();
        [vec![first], rest].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_maximal_matching_serves_the_claims_that_an_exhaustive_search_does(
            options in prop::collection::vec(prop::collection::vec(0..5_u8, 0..4), 1..6),
        ) {
            let mut matching = Matching { options: options.clone(), ..Matching::new(options.len()) };
            matching.maximal(0..options.len());
            let served: Vec<_> = matching.taken.iter().map(Option::is_some).collect();
            prop_assert_eq!(served, best_served(&options, 0));
            for (claim, volume) in matching.taken.iter().enumerate().filter(|(_, it)| it.is_some()) {
                prop_assert!(options[claim].contains(&volume.unwrap()));
                prop_assert!(!matching.taken[..claim].contains(volume));
            }
        }
    }
}
