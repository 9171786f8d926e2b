//! Streams that answer a question again whenever its answer changes.
//!
//! A stream keeps no list of causes to wait for. It asks again after every change and speaks if the
//! answer differs, so a wake-up has the same source as the verdict and none can be lost.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moorage_proto::meta::v1::Staleness;
use moorage_runtime::feed::Replies;
use prost::Message;
use tokio::sync::Mutex;
use tonic::Status;

use crate::controller::reservations::ReservationManager;

/// Streams rest after this much work together.
const WORK_AT_ONCE: Duration = Duration::from_millis(5);

/// A question that a stream can follow.
pub trait Watched: Send + Sync + 'static {
    type Reply: Message;

    fn reply(&self) -> impl Future<Output = Result<Self::Reply, Status>> + Send;

    fn staleness(reply: &mut Self::Reply) -> &mut Option<Staleness>;
}

/// The streams of one call. They ask again in turn, which bounds what they cost together.
#[derive(Clone)]
pub struct Wakeups {
    manager: Arc<ReservationManager>,
    /// The least time between one stream's answers.
    pause: Duration,
    /// How many times as long as they have worked the streams rest.
    rest: u32,
    worked: Arc<Mutex<Duration>>,
}

impl Wakeups {
    pub fn new(manager: Arc<ReservationManager>, pause: Duration, rest: u32) -> Self {
        Self { manager, pause, rest, worked: Arc::default() }
    }

    pub fn follow<Q: Watched>(&self, question: Q) -> Replies<Q::Reply> {
        let this = self.clone();
        Box::pin(async_stream::try_stream! {
            // These are subscribed to before the first answer is made.
            let (mut objects, mut holds) = (this.manager.live.changes(), this.manager.changes());
            let mut conditions = this.manager.live.readiness.subscribe();
            let (mut reply, mut sent) = (question.reply().await?, None);
            loop {
                let digest = Some(digest::<Q>(&mut reply));
                if std::mem::replace(&mut sent, digest) == digest {
                    drop(reply);
                } else {
                    yield reply;
                }
                tokio::time::sleep(this.pause).await;
                tokio::select! {
                    _ = objects.changed() => {}
                    _ = holds.changed() => {}
                    _ = conditions.changed() => {}
                }
                let again = async {
                    objects.mark_unchanged();
                    holds.mark_unchanged();
                    conditions.mark_unchanged();
                    question.reply().await
                };
                reply = this.in_turn(again).await?;
            }
        })
    }

    async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let mut worked = self.worked.lock().await;
        if *worked > WORK_AT_ONCE {
            tokio::time::sleep(std::mem::take(&mut *worked) * self.rest).await;
        }
        let began = Instant::now();
        let outcome = work.await;
        *worked += began.elapsed();
        outcome
    }
}

/// Stands for a reply, which can have thousands of names, apart from the age of its staleness.
fn digest<Q: Watched>(reply: &mut Q::Reply) -> u64 {
    let stale = Q::staleness(reply).take();
    let content = (reply.encode_to_vec(), stale.is_some());
    *Q::staleness(reply) = stale;
    foldhash::quality::FixedState::default().hash_one(content)
}
