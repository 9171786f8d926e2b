//! How far the kubelet has come with a pod's mounts, as its Events tell.

use jiff::{SignedDuration, Timestamp};

use crate::findings::reader::{ClusterReader, GRACE_PERIOD, SHORT_GRACE_PERIOD};
use crate::objects::{Event, Pod, Topic};

/// The kubelet repeats an Event at least this often while its cause lasts.
pub const REPEAT: SignedDuration = SignedDuration::from_mins(15);

/// What is known of the mounts of a pod whose containers say nothing of them.
pub enum Mounts<'a> {
    Failing(&'a Event),
    /// The kubelet has gone on to something else, perhaps with this Event.
    Done(Option<&'a Event>),
    Unknown,
}

pub fn progress<'a>(cluster: ClusterReader<'a>, key: &str, pod: &Pod) -> Option<Mounts<'a>> {
    let status = pod.mounting()?;
    let event =
        |topic| cluster.pod_event(key, pod, topic).filter(|it| it.last >= status.sandbox_lost);
    let next_step = event(Topic::Startup);
    let done = next_step.map(|it| it.last).max(status.sandbox_ready.map(Some));
    let is_later = |event: &&Event| done.is_none_or(|done| event.last > done);
    // A wait for the API server must not hide a failure that still repeats.
    let weight = |it: &&Event| {
        it.last.and_then(|at| {
            at.checked_add(if it.topic == Topic::Mount { REPEAT } else { SignedDuration::ZERO })
                .ok()
        })
    };
    let failures = [Topic::MountDelay, Topic::Mount].into_iter().filter_map(event);
    Some(match failures.filter(is_later).max_by_key(weight) {
        Some(failure) => Mounts::Failing(failure),
        None if done.is_none() || event(Topic::MountTimeout).filter(is_later).is_some() => {
            Mounts::Unknown
        }
        None => Mounts::Done(next_step),
    })
}

/// Whether a pod that has waited since then, with this failure, may still be starting in good order.
pub fn is_early(cluster: ClusterReader, since: Option<Timestamp>, failure: Option<&Event>) -> bool {
    cluster.within(since, GRACE_PERIOD)
        && failure.is_none_or(|it| cluster.within(it.first, SHORT_GRACE_PERIOD))
}
