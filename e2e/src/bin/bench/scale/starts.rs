//! Timing a program's start. A garbage collection in the API server can double one, so there are
//! several.

use std::time::Instant;

use anyhow::Result;
use moorage_e2e::Process;

use crate::fleet::Fleet;
use crate::gauges::cpu;

const STARTS: usize = 3;

/// Has `start` make a program ready, each time on an idle control plane. Returns the last one, with
/// the medians of the time until then, its CPU, and the control plane's CPU, in seconds.
pub async fn timed<P>(
    fleet: &Fleet,
    start: impl AsyncFn() -> Result<P>,
    process: fn(&P) -> &Process,
) -> Result<(P, [f64; 3])> {
    let mut rounds = Vec::new();
    loop {
        fleet.calm().await?;
        let (began, before) = (Instant::now(), fleet.cpu()?);
        let program = start().await?;
        let took = began.elapsed().as_secs_f64();
        rounds.push([took, cpu(process(&program))?, fleet.cpu()? - before]);
        if rounds.len() == STARTS {
            let median = |column: usize| {
                rounds.sort_by(|one, other| one[column].total_cmp(&other[column]));
                rounds[STARTS / 2][column]
            };
            return Ok((program, std::array::from_fn(median)));
        }
        process(&program).terminate().await?;
    }
}
