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

use crate::PART;
use crate::csi_node::Write;
use crate::fleet::{Now, Poll};
use crate::updater::Updater;

const WRITES_AT_ONCE: usize = 16;
const EVENTS_AT_ONCE: usize = 4;
/// Room for a change on every node of the largest cluster.
const EVENT_BACKLOG: usize = 10_000;
/// With the default backoff, about a minute.
const EVENT_TRIES: usize = 12;

pub async fn run(updater: Arc<Updater>, term: Term) {
    // There are no records to read afresh: readings come from the plugins, and each write names
    // the version that it was decided on.
    updater.tell(|fleet, now| fleet.begin_term(now.instant));
    term.open();
    let recorder = Recorder::new(&updater.cluster, PART);
    let (notices, backlog) = mpsc::channel(EVENT_BACKLOG);
    let recording = ReceiverStream::new(backlog)
        .for_each_concurrent(EVENTS_AT_ONCE, move |notice| record(recorder.clone(), notice));
    tokio::join!(drive(&updater, notices), recording);
}

async fn drive(updater: &Updater, notices: mpsc::Sender<Notice>) {
    let mut writes = FuturesUnordered::new();
    loop {
        let (orders, wake) = {
            let (mut fleet, now) = (updater.fleet.lock(), Now::read());
            let orders = fleet.advance(now);
            while writes.len() < WRITES_AT_ONCE
                && let Some(next) = fleet.take_write(now.instant)
            {
                writes.push(write(updater, next));
            }
            (orders, fleet.wake())
        };
        for poll in orders.polls {
            send(updater, poll);
        }
        for notice in orders.notices {
            tracing::info!(reason = notice.reason, "{}", notice.message);
            if !updater.args.observe_only && notices.try_send(notice).is_err() {
                tracing::warn!("too many Events are waiting; that one is only logged");
            }
        }
        tokio::select! {
            Some(()) = writes.next() => {}
            () = updater.changed.notified() => {}
            () = sleep_until(wake) => {}
        }
    }
}

fn send(updater: &Updater, Poll { session, driver, id }: Poll) {
    let timeout = Some(time::duration(updater.args.plugin_timeout));
    if let Some(agent) = updater.agents.lock().get(&session) {
        // An agent that has stopped reading shows as a poll that runs out of time.
        agent.try_send(api::Poll { id, driver: driver.to_string(), timeout }).ok();
    }
}

async fn write(updater: &Updater, write: Write) {
    let verdict = updater.patch(&write, false).await;
    tracing::debug!(?write, ?verdict, "patched a CSINode");
    updater.counters.count_write(&verdict);
    updater.tell(|fleet, now| fleet.written(&write, &verdict, now));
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
