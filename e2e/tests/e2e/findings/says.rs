//! Waiting for an answer.

use anyhow::{Result, ensure};
use moorage_e2e::{Output, Sandbox, eventually};

/// Runs `moorage ARGS` until its output has every one of `words`.
pub async fn says(sandbox: &Sandbox, args: &[&str], words: &[&str]) -> Result<Output> {
    eventually(&format!("moorage {args:?} says {words:?}"), || async {
        let output = sandbox.moorage(args).run().await?;
        ensure!(words.iter().all(|word| output.stdout.contains(word)), "{output:?}");
        Ok(output)
    })
    .await
}
