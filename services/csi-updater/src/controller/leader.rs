//! The leader's work: carrying out the core's polls, writes and Events. It ends with the term.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use moorage_proto::csiupdater::v1 as api;
use moorage_proto::time;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::events::{Notice, Recorder};
use moorage_runtime::lease::Term;
use moorage_runtime::queue::sleep_until;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::state::State;
use crate::args::PART;
use crate::core::action::{Now, Poll};
use crate::core::csi_node::Write;

const WRITES_AT_ONCE: usize = 16;
const EVENTS_AT_ONCE: usize = 4;
/// Room for a change on every node of the largest cluster.
const EVENT_BACKLOG: usize = 10_000;
/// With the default backoff, about a minute.
const EVENT_TRIES: usize = 12;

pub async fn run(state: Arc<State>, term: Term) {
    // There are no records to read afresh: readings come from the plugins, and each write names
    // the version that it was decided on.
    state.update(|fleet, now| fleet.begin_term(now.instant));
    term.open();
    let recorder = Recorder::new(&state.cluster, PART);
    let (notices, backlog) = mpsc::channel(EVENT_BACKLOG);
    let recording = ReceiverStream::new(backlog)
        .for_each_concurrent(EVENTS_AT_ONCE, move |notice| record(recorder.clone(), notice));
    tokio::join!(drive(&state, notices), recording);
}

async fn drive(state: &State, notices: mpsc::Sender<Notice>) {
    let mut writes = FuturesUnordered::new();
    loop {
        let (actions, wake) = {
            let (mut fleet, now) = (state.fleet.lock(), Now::read());
            let actions = fleet.advance(now);
            while writes.len() < WRITES_AT_ONCE
                && let Some(next) = fleet.take_write(now.instant)
            {
                writes.push(write(state, next));
            }
            (actions, fleet.wake())
        };
        for poll in actions.polls {
            send(state, poll);
        }
        for notice in actions.notices {
            tracing::info!(reason = notice.reason, "{}", notice.message);
            if !state.args.observe_only && notices.try_send(notice).is_err() {
                tracing::warn!("too many Events are waiting; that one is only logged");
            }
        }
        tokio::select! {
            Some(()) = writes.next() => {}
            () = state.changed.notified() => {}
            () = sleep_until(wake) => {}
        }
    }
}

fn send(state: &State, Poll { session, driver, id }: Poll) {
    let timeout = Some(time::duration(state.args.plugin_timeout));
    if let Some(agent) = state.agents.lock().get(&session) {
        // An agent that has stopped reading shows as a poll that runs out of time.
        agent.try_send(api::Poll { id, driver: driver.to_string(), timeout }).ok();
    }
}

async fn write(state: &State, write: Write) {
    let outcome = state.patch(&write, false).await;
    tracing::debug!(?write, ?outcome, "patched a CSINode");
    state.counters.count_write(&outcome);
    state.update(|fleet, now| fleet.written(&write, &outcome, now));
}

async fn record(recorder: Recorder, notice: Notice) {
    let mut backoff = Backoff::default();
    for tries in 1..=EVENT_TRIES {
        match recorder.record(&notice).await {
            Ok(()) => return,
            Err(error) if tries == EVENT_TRIES => {
                tracing::warn!(%error, reason = notice.reason, "cannot record an Event");
            }
            Err(_) => backoff.wait().await,
        }
    }
}
