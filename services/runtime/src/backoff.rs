//! Pauses between tries.

use std::time::Duration;

/// A pause that doubles up to a cap, less a random quarter so that replicas drift apart.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    /// Pauses that grow from `first` to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// The pause to take now.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        pause.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Takes the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

impl Default for Backoff {
    /// Suits calls to the Kubernetes API.
    fn default() -> Self {
        Self::new(Duration::from_millis(200), Duration::from_secs(8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_the_cap_and_start_over_on_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(16));
        for most in [4.0, 8.0, 16.0, 16.0] {
            assert!((most * 0.75..=most).contains(&backoff.pause().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.pause() <= Duration::from_secs(4));
    }
}
