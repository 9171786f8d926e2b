//! `Explain` for a workload, a namespace or a selector.

use moorage_model::Key;
use moorage_model::name::key;
use moorage_model::selector::Selector;
use moorage_model::wire::Header;
use moorage_proto::volumecache::v1::ExplainResponse;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_volume_cache_core::findings::spelling::kind_named;
use moorage_volume_cache_core::findings::{Gaps, PodQuery, mark_stale};
use moorage_volume_cache_core::objects::{Kind, Pod};
use tonic::{Code, Status};

use super::fields::{LABELS, NAMESPACE, WORKLOAD_KIND, WORKLOAD_NAME};
use crate::controller::findings::Findings;
use crate::controller::kubernetes::{has_namespace, is_name, source};

/// How many pods one question may read from the API server.
const MOST_PODS: usize = 5000;

/// `cluster` is asked for the pods that the cache does not keep.
pub async fn explain(
    findings: &Findings,
    cluster: Option<&Cluster>,
    subject: &Subject,
) -> Result<ExplainResponse, Status> {
    check(subject)?;
    let mut query = PodQuery::of(subject).ok_or_else(|| invalid("subject", "is one object"))?;
    let (live, namespace) = (&findings.live, NAMESPACE.required(query.namespace)?);
    // The first answer waits for the workloads to be listed.
    drop(findings.current().await);
    let (is_whole, is_stale) =
        (live.with_state(|state| state.has_pods_of(&query)), live.readiness.stale().is_some());
    let cluster = cluster.filter(|_| !is_whole && is_name(namespace));
    let mut unread =
        is_stale.then(|| "the API server is away".to_owned()).filter(|_| cluster.is_some());
    let (mut others, mut doubt) = (Vec::new(), None);
    match (cluster.filter(|_| !is_stale), subject) {
        (None, _) => {}
        // Only its pods with volumes count, and those are in the cache.
        (Some(cluster), Subject::Namespace(_)) => match has_namespace(cluster, namespace).await {
            Ok(exists) => query.is_known = exists,
            Err(error) => doubt = Some(error.to_string()),
        },
        (Some(_), _) if live.is_frozen() => {}
        (Some(cluster), _) => match stored_pods(cluster, namespace).await {
            Ok(pods) => others = pods,
            Err(why) => unread = Some(why),
        },
    }

    let index = findings.current().await;
    let pods = unread.as_deref().map_or(Ok(&others[..]), Err);
    let Some(answer) = live.with_state(|state| index.explain_pods(state, &query, pods)) else {
        let status = match doubt.or(unread) {
            Some(why) => {
                let message = format!(
                    "nothing with volumes was seen of that in namespace {namespace:?}, and whether it exists is not known: {why}"
                );
                failure(Code::FailedPrecondition, ErrorReason::KindNotSeen, message)
            }
            None => {
                let message = live
                    .with_state(|state| absence(state.gaps, subject, namespace, cluster.is_some()));
                failure(Code::NotFound, ErrorReason::PodNotFound, message)
            }
        };
        return Err(status::aged(status, &live.readiness));
    };
    let history =
        findings.with_history(|history, _| history.of_pods(&query, &answer.replicas, live.now()));
    let mut answer = ExplainResponse { history, ..answer };
    mark_stale(&mut answer, live.readiness.staleness());
    Ok(answer)
}

fn check(subject: &Subject) -> Result<(), Status> {
    match subject {
        Subject::Workload(workload) => {
            WORKLOAD_KIND.required(&workload.kind)?;
            WORKLOAD_NAME.required(&workload.name).map(drop)
        }
        Subject::Selector(selector) => {
            let parsed = LABELS.required(&selector.labels)?.parse::<Selector>();
            parsed.map(drop).map_err(|error| invalid("selector.labels", error.to_string()))
        }
        _ => Ok(()),
    }
}

/// All of them, as those that a selector leaves out show that they are not missing.
async fn stored_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<(Key, Pod)>, String> {
    let source = source(cluster, Kind::Pod).within(namespace);
    let (mut pods, mut token) = (Vec::new(), String::new());
    while pods.len() < MOST_PODS {
        let read = async {
            let page = source.list(&token).await?;
            for object in &page.objects {
                let name = object.slim::<Header>()?.metadata.name;
                pods.push((key(namespace, &name), Pod::decode(object)?));
            }
            Ok::<_, ApiError>(page.token)
        };
        token = read.await.map_err(|error| error.to_string())?;
        if token.is_empty() {
            return Ok(pods);
        }
    }
    Err(format!("the namespace has more than {MOST_PODS} pods"))
}

/// What can be said of a subject of which nothing is known. `asked` says that the API server was.
fn absence(gaps: &Gaps, subject: &Subject, namespace: &str, asked: bool) -> String {
    if asked && matches!(subject, Subject::Namespace(_)) {
        return format!("there is no namespace {namespace:?}");
    } else if !gaps.covers(&[Kind::Pod]) {
        return "this cannot be judged: no Pod was looked at".into();
    }
    let absent = match subject {
        Subject::Selector(it) => {
            format!("no pod of namespace {namespace:?} matches {:?}", it.labels)
        }
        Subject::Workload(it) => {
            let (kind, name) =
                (kind_named(&it.kind).map(|(_, name)| name), key(namespace, &it.name));
            let stored = kind.map(|it| Kind::named(None, it).unwrap_or(Kind::ReplicaSet));
            match kind.zip(stored) {
                Some(("Deployment", stored)) if gaps.covers(&[stored]) => {
                    format!("there is no Deployment {name:?}, or it has no ReplicaSet yet")
                }
                Some((kind, stored)) if gaps.covers(&[stored]) => {
                    format!("there is no {kind} {name:?}")
                }
                Some((kind, stored)) => format!(
                    "no pod belongs to a {kind} {name:?}, and no {} was looked at",
                    stored.spelling().1
                ),
                None => format!(
                    "nothing belongs to a {:?} named {name:?}; the kinds are pod, pvc, pv, node, sts, deploy, ds, job, ns and whatever controls pods",
                    it.kind
                ),
            }
        }
        _ => return format!("no pod, claim or workload of namespace {namespace:?} was seen"),
    };
    match gaps.doubt(Kind::Pod, &format!("{namespace}/")) {
        doubt if doubt.is_empty() => absent,
        doubt => format!("{absent}.{doubt}"),
    }
}
