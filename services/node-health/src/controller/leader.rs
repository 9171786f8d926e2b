//! The leader's work: a desk for each node that is down or has records.
//!
//! All desks run inside the term's own future, so none takes a step once the term is over.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use moorage_model::Name;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::lease::Term;
use tokio::sync::watch;

use crate::context::Context;
use crate::episode::Case;
use crate::state::State;
use crate::survey::{self, Survey};
use crate::{failover, keeper, teller};

/// Deadlines are on the wall clock, which may be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Works through one term.
pub async fn serve(context: Arc<Context>, term: Term) {
    let mut backoff = Backoff::default();
    while let Err(error) = context.load_records().await {
        tracing::warn!(%error, "cannot read the NodeFailures");
        backoff.wait().await;
    }
    let _in_office = InOffice::enter(&context);
    term.open();
    tokio::join!(staff_desks(&context), survey::follow_missing(&context));
}

struct InOffice<'a>(&'a Context);

impl<'a> InOffice<'a> {
    fn enter(context: &'a Context) -> Self {
        context.change(State::begin_term);
        Self(context)
    }
}

impl Drop for InOffice<'_> {
    fn drop(&mut self) {
        self.0.change(State::end_term);
    }
}

async fn staff_desks(context: &Context) {
    let mut desks = HashMap::<Name, (watch::Sender<Survey>, AbortHandle)>::new();
    let mut running = FuturesUnordered::new();
    loop {
        let news = context.state().take_news();
        for node in news {
            if context.case(&node).is_quiet() {
                if let Some((_, work)) = desks.remove(&node) {
                    work.abort();
                }
            } else if let Some((survey, _)) = desks.get(&node) {
                survey.send_modify(|_| {});
            } else {
                let survey = watch::Sender::default();
                let desk = Desk { context, node: node.clone(), survey: survey.clone() };
                let (work, handle) = abortable(desk.work());
                running.push(work);
                desks.insert(node, (survey, handle));
            }
        }
        tokio::select! {
            () = context.news.notified() => {}
            Some(_) = running.next() => {}
        }
    }
}

/// What follows one round of a duty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Another round, at once.
    Again,
    /// Another round at this time, or when there is news of the node.
    Wait(Option<Timestamp>),
}

/// The leader's place of work on one node name.
pub struct Desk<'a> {
    pub context: &'a Context,
    pub node: Name,
    /// What is on the node. It also signals every other piece of news of the node.
    survey: watch::Sender<Survey>,
}

impl Desk<'_> {
    async fn work(self) {
        tokio::join!(
            self.keep_survey(),
            self.attend("keep the record", || keeper::round(&self)),
            self.attend("tell claims and pods", || teller::round(&self)),
            self.attend("go on with the failover", || failover::round(&self)),
        );
    }

    pub fn survey(&self) -> Survey {
        self.survey.borrow().clone()
    }

    /// Waits until the node's case meets `condition`.
    pub async fn until(&self, condition: impl Fn(&Case) -> bool) {
        let mut news = self.survey.subscribe();
        while !condition(&self.context.case(&self.node)) && news.changed().await.is_ok() {}
    }

    async fn keep_survey(&self) {
        loop {
            self.until(Case::needs_survey).await;
            tokio::select! {
                () = survey::follow_node(self.context, &self.node, &self.survey) => {}
                () = self.until(|case| !case.needs_survey()) => {}
            }
            self.survey.send_replace(Survey::Asking);
        }
    }

    /// Runs the rounds of one duty for ever, but none while the watches are stale.
    async fn attend<F>(&self, duty: &'static str, round: impl Fn() -> F)
    where
        F: Future<Output = Result<Next, ApiError>>,
    {
        let mut news = self.survey.subscribe();
        let mut conditions = self.context.readiness.subscribe();
        let mut backoff = Backoff::default();
        loop {
            while self.context.readiness.stale().is_some() && conditions.changed().await.is_ok() {}
            news.mark_unchanged();
            let pause = match round().await {
                Ok(Next::Again) => continue,
                Ok(Next::Wait(until)) => {
                    backoff.reset();
                    until.map(time_until)
                }
                Err(error) => {
                    tracing::warn!(node = &*self.node, %error, "cannot {duty}; will try again");
                    Some(backoff.pause())
                }
            };
            tokio::select! {
                _ = news.changed() => {}
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
    }
}

fn time_until(time: Timestamp) -> Duration {
    Duration::try_from(Timestamp::now().duration_until(time)).unwrap_or_default().min(LONGEST_SLEEP)
}
