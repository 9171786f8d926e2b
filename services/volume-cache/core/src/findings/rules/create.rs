//! Pods and claims that do not exist, and should.

use jiff::SignedDuration;
use moorage_model::Key;
use moorage_model::name::{key, split_key};
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::spare_volumes;
use super::subjects::about_pod;
use crate::findings::finding::{FindingBuilder, Found, info_while, subject};
use crate::findings::owners::workload_and_owner;
use crate::findings::reader::{ClusterReader, SHORT_GRACE_PERIOD};
use crate::findings::wording::{kubectl, says, shell_word};
use crate::graph::Graph;
use crate::objects::{ClaimTemplate, Kind, Owner, Phase, Pod, StatefulSet, Topic, Workload};

/// A controller that keeps failing tries again at least this often.
const LONGEST_RETRY: SignedDuration = SignedDuration::from_mins(20);

/// What a refusal by a quota or a LimitRange, or of a claim or a volume, says.
const LIMIT_WORDS: [&str; 6] = ["quota", "limit", "usage per", "claim", "pvc", "volume"];

/// The record of a workload, if it uses storage and is short of pods.
pub fn shortfall<'a>(graph: &'a Graph, kind: Kind, key: &str) -> Option<&'a Workload> {
    graph.workload(kind, key).filter(|it| it.is_short())
}

/// The same for a StatefulSet.
pub fn short_set<'a>(graph: &'a Graph, key: &str) -> Option<&'a StatefulSet> {
    graph.records.stateful_sets.get(key).filter(|it| it.workload.is_short())
}

/// A workload that cannot create a pod or a claim.
pub fn check(cluster: ClusterReader, kind: Kind, workload: &Key) -> Option<Found> {
    let (graph, (namespace, name)) = (cluster.graph(workload), split_key(workload));
    let record = shortfall(graph, kind, workload);
    if record.is_none() && cluster.gaps.covers(&[kind]) {
        return None;
    }
    let set = short_set(graph, workload).filter(|_| kind == Kind::StatefulSet);
    let event =
        cluster.event((kind, workload, record.map_or("", |it| &it.uid)), None, Topic::Create);
    let event = event.filter(|it| set.is_some() || cluster.within(it.last, LONGEST_RETRY));
    // Without the workload's record, only the words show that storage is concerned.
    let event = event.filter(|it| record.is_some() || it.message.contains("persistentvolumeclaim"));
    let named =
        event.filter(|_| kind == Kind::StatefulSet).and_then(|it| numbered(&it.message, name));
    let named = named.map(|pod| key(namespace, &pod));
    let event = event.filter(|_| named.as_ref().is_none_or(|pod| cluster.pod(pod).is_none()));

    let pod = named.filter(|_| event.is_some()).or_else(|| next_pod(cluster, workload, set?));
    let own = |template: &ClaimTemplate| {
        Some(key(namespace, &format!("{}-{}", template.name, split_key(pod.as_ref()?).1)))
    };
    let templates = set.iter().flat_map(|set| &set.templates).filter_map(|it| Some((it, own(it)?)));
    let missing: Vec<_> = templates.filter(|(_, claim)| cluster.claim(claim).is_none()).collect();
    let quota = missing.iter().find_map(|(template, claim)| full_quota(cluster, template, claim));

    let recorded = record.and_then(|it| it.failure.as_ref()).map(|(words, since)| (words, *since));
    let failure = recorded.or(event.map(|it| (&it.message, it.first)));
    if failure.is_none() && quota.is_none() {
        return None;
    }
    let (noun, since) = (kind.spelling().1, failure.and_then(|(_, since)| since));
    let message = format!(
        "{noun} {workload} cannot create {}.{}{}",
        pod.as_ref().map_or("a pod".into(), |pod| format!("pod {pod}")),
        says("Its controller", failure.map(|(words, _)| words)),
        quota.as_deref().unwrap_or_default(),
    );
    let about = match kind {
        Kind::StatefulSet => SubjectKind::StatefulSet,
        Kind::ReplicaSet => SubjectKind::ReplicaSet,
        Kind::DaemonSet => SubjectKind::DaemonSet,
        _ => SubjectKind::Job,
    };
    let (step, command) = if quota.is_some() || message.contains("quota") {
        (
            "Raise the quota, or free what it counts.",
            format!("kubectl describe resourcequota -n {}", shell_word(namespace)),
        )
    } else {
        (
            "Change what is refused in the workload, or the limit that refuses it.",
            kubectl("describe", &noun.to_lowercase(), workload),
        )
    };
    // An admission policy may refuse a pod for something that has nothing to do with storage.
    let lower = failure.map(|(words, _)| words.to_lowercase());
    let unrelated = quota.is_none()
        && lower.is_some_and(|it| !LIMIT_WORDS.iter().any(|word| it.contains(word)));
    let severity =
        info_while(unrelated || cluster.within(since, SHORT_GRACE_PERIOD), Severity::Critical);
    let shared =
        record.iter().flat_map(|it| &it.claims).map(|claim| format!("{namespace}/{claim}"));
    let quoted = event.iter().flat_map(|it| words(&it.message)).filter(|word| {
        pod.as_ref().is_some_and(|pod| word.ends_with(&format!("-{}", split_key(pod).1)))
    });
    let mut found = FindingBuilder::new(
        FindingReason::CreateFailed,
        severity,
        subject(about, workload),
        message,
    )
    .involving(SubjectKind::Pod, pod.as_deref())
    .involving(SubjectKind::Claim, missing.iter().map(|(_, claim)| claim.as_str()))
    .involving(SubjectKind::Claim, quoted.map(|claim| format!("{namespace}/{claim}")).chain(shared))
    .since(since)
    .waiting_may_help("the refusal ends: the controller keeps trying")
    .next(step, command);
    (found.finding.workload, found.finding.owner) =
        workload_and_owner(cluster, workload, Some(&Owner::new(noun, name)));
    Some(found)
}

fn words(message: &str) -> impl Iterator<Item = &str> {
    message.split([' ', '"', ':', ','])
}

/// The pod of StatefulSet `set` that `message` names.
fn numbered(message: &str, set: &str) -> Option<String> {
    let is_pod = |word: &&str| {
        word.rsplit_once('-').is_some_and(|(own, n)| own == set && n.parse::<u32>().is_ok())
    };
    words(message).find(is_pod).map(Into::into)
}

/// The first of a StatefulSet's pods that is missing or not Ready, with its record.
pub fn first_unready<'a>(
    cluster: ClusterReader<'a>,
    key: &str,
    set: &StatefulSet,
) -> Option<(Key, Option<&'a Pod>)> {
    let pods = set.ordinals.clone().map(|n| Key::new(&format!("{key}-{n}")));
    pods.map(|key| (cluster.pod(&key), key))
        .find(|(pod, _)| {
            pod.is_none_or(|pod| !pod.running || pod.status.as_ref().is_some_and(|it| !it.ready))
        })
        .map(|(pod, key)| (key, pod))
}

/// The pod that a StatefulSet creates next, unless it waits for an earlier one.
fn next_pod(cluster: ClusterReader, key: &str, set: &StatefulSet) -> Option<Key> {
    let (key, pod) = first_unready(cluster, key, set)?;
    (pod.is_none() && cluster.gaps.covers(&[Kind::Pod, Kind::Claim])).then_some(key)
}

/// Names a quota that has no room for `claim`.
fn full_quota(cluster: ClusterReader, template: &ClaimTemplate, claim: &str) -> Option<String> {
    let of_class = format!("{}.storageclass.storage.k8s.io/", template.class);
    cluster.quotas(split_key(claim).0).find_map(|(quota, record)| {
        let limit = record.limits.iter().find(|limit| {
            match limit.resource.trim_start_matches(&of_class) {
                "requests.storage" => limit.left < template.bytes,
                "persistentvolumeclaims" | "count/persistentvolumeclaims" => limit.left < 1,
                _ => false,
            }
        })?;
        Some(format!(
            " ResourceQuota {quota} has no room for claim {claim}: {} is at {}.",
            limit.resource, limit.usage
        ))
    })
}

/// A pod that names a claim which does not exist.
pub fn missing_claim(cluster: ClusterReader, key: &Key, pod: &Pod) -> Option<Found> {
    if !pod.is_starting() || !cluster.gaps.covers(&[Kind::Claim]) || !cluster.gaps.extent.holds(key)
    {
        return None;
    }
    let naming = |claim: &Key| cluster.graph(claim).volumes_naming(claim);
    // A volume that is still bound to the claim shows that a dump left the claim out.
    let left_out =
        |claim| cluster.gaps.dump && naming(claim).any(|(_, it)| it.phase == Phase::Bound);
    let claim = pod.claims().find(|claim| cluster.claim(claim).is_none() && !left_out(claim))?;
    let refusal = cluster.pod_event(key, pod, Topic::Create).map(|it| &it.message);
    let message = format!(
        "Pod {key} needs claim {claim}, which does not exist.{}{}{}",
        says("Kubernetes", refusal),
        spare_volumes::released_for(cluster, claim).map(|(_, words)| words).unwrap_or_default(),
        cluster.gaps.doubt(Kind::Claim, claim),
    );
    let severity = info_while(cluster.within(pod.since, SHORT_GRACE_PERIOD), Severity::Critical);
    let step = match refusal {
        Some(_) => "Lift what refuses the claim, such as a quota.",
        None => "Create it, or correct its name in the pod.",
    };
    let draft = about_pod(key, pod, FindingReason::ClaimMissing, severity, message)
        .involving(SubjectKind::Claim, [claim.as_str()])
        .since(pod.since);
    Some(
        draft
            .waiting_may_help("something creates the claim")
            .next(step, kubectl("describe", "pod", key)),
    )
}
