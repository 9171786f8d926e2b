//! Waiting on a condition.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// How long any one wait may take. It is sized for a heavily loaded machine: only failures reach it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Repeats `probe` until it succeeds. After [`WAIT_TIMEOUT`], fails with `what` and the last error.
pub async fn eventually<T, F>(what: &str, probe: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    eventually_within(WAIT_TIMEOUT, what, probe).await
}

/// [`eventually`] with a limit of the caller's choice.
pub async fn eventually_within<T, F>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    let mut last_error = anyhow!("the first attempt never finished");
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Err(last_error.context(format!("not within {limit:?}: {what}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_fails_and_then_hangs_is_reported_with_its_last_error() {
        let mut attempts = 0;
        let outcome: Result<()> = eventually("the tide turns", || {
            attempts += 1;
            async move {
                anyhow::ensure!(attempts > 3, "attempt {attempts}");
                std::future::pending().await
            }
        })
        .await;
        let message = format!("{:#}", outcome.unwrap_err());
        assert_eq!(message, "not within 90s: the tide turns: attempt 3");
    }
}
