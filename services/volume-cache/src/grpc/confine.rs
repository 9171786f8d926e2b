//! Answers for a caller who may read only one namespace.

use futures::TryStreamExt;
use moorage_runtime::access::namespace::{Namespaced, confinement};
use moorage_runtime::feed::Replies;
use moorage_volume_cache_core::findings::{Confine, Confinement};
use tonic::{Request, Response, Status};

use crate::controller::findings::Findings;

/// The outcome of `answer`, confined if the caller is.
pub async fn reply<T: Confine>(
    findings: &Findings,
    request: &Request<impl Namespaced>,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<Response<T>, Status> {
    let Some((namespace, metadata)) = confinement(request)? else {
        return answer.await.map(Response::new);
    };
    let (mut reply, index) = (answer.await?, findings.current().await);
    let (namespace, index) = (&*namespace, Some(&*index));
    findings.live.with_state(|state| reply.confine(Confinement { namespace, state, index }));
    Ok(Response::from_parts(metadata, reply, Default::default()))
}

/// The same for a stream.
pub async fn replies<T: Confine + Send + 'static>(
    findings: &Findings,
    request: &Request<impl Namespaced>,
    answer: impl Future<Output = Result<Replies<T>, Status>>,
) -> Result<Response<Replies<T>>, Status> {
    let Some((namespace, metadata)) = confinement(request)? else {
        return answer.await.map(Response::new);
    };
    let live = findings.live.clone();
    let confined = answer.await?.map_ok(move |mut reply| {
        live.with_state(|state| {
            reply.confine(Confinement { namespace: &namespace, state, index: None })
        });
        reply
    });
    Ok(Response::from_parts(metadata, Box::pin(confined), Default::default()))
}
