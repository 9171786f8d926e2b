//! The one clock that node-health reads.
//!
//! It is set once, and from then on runs with the monotonic clock, so nothing moves a deadline. It
//! is set by the API server, so replicas whose machines disagree still write the same times.

use std::sync::OnceLock;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use moorage_node_health_core::time::after;
use moorage_runtime::Cluster;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::{ApiError, request};
use tokio::time::Instant;

/// An HTTP date has whole seconds, so within this of it the machine's own clock is the better one.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub struct Clock(OnceLock<(Instant, Timestamp)>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        self.0.get().map_or_else(Timestamp::now, |(set, time)| after(*time, set.elapsed()))
    }

    /// Returns once the clock is set.
    pub async fn set(&self, cluster: &Cluster) {
        let mut backoff = Backoff::default();
        while self.0.get().is_none() {
            let asked = Timestamp::now();
            match server_time(cluster).await {
                Ok(date) => {
                    self.0.get_or_init(|| (Instant::now(), choose(asked, Timestamp::now(), date)));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot read the API server's time");
                    backoff.wait().await;
                }
            }
        }
    }
}

/// The `Date` of any answer, even a refusal.
async fn server_time(cluster: &Cluster) -> Result<Option<Timestamp>, ApiError> {
    let get = http::Request::get("/version").body(Vec::new().into());
    let response = request(cluster.client().send(get.map_err(kube::Error::HttpError)?)).await?;
    let date = response.headers().get(http::header::DATE);
    Ok(date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()))
}

/// The time now, if the API server said `date` between `asked` and `now` by this machine's clock.
fn choose(asked: Timestamp, now: Timestamp, date: Option<Timestamp>) -> Timestamp {
    let differs = |date: &Timestamp| {
        asked.duration_since(*date) > TOLERANCE || date.duration_since(now) > TOLERANCE
    };
    let Some(date) = date.filter(differs) else { return now };
    tracing::warn!(%now, %date, "this machine's clock differs from the API server's, which is used");
    date
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skewed_replica_takes_the_api_servers_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (date, chosen) in
            [(None, 1005), (Some(999), 1005), (Some(400), 400), (Some(1600), 1600)]
        {
            assert_eq!(choose(at(1000), at(1005), date.map(at)), at(chosen), "{date:?}");
        }
    }
}
