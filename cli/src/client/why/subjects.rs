//! What `why` is asked about, in kubectl's spellings.

use anyhow::{bail, ensure};
use moorage_model::name::split_key;
use moorage_model::selector::Selector;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::SubjectKind;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_volume_cache::findings::spelling::{kind_named, subject_of};
use moorage_volume_cache::findings::subject;

const FORMS: &str =
    "KIND/NAME or KIND NAME, where KIND is pod, pvc, pv, node, sts, deploy, ds, job or ns";

#[derive(Debug, PartialEq)]
pub struct Asked {
    /// As it was typed.
    pub words: String,
    pub subject: Subject,
}

impl Asked {
    /// It stands for several pods.
    pub fn is_several(&self) -> bool {
        matches!(self.subject, Subject::Workload(_) | Subject::Namespace(_) | Subject::Selector(_))
    }

    pub fn object(&self) -> api::Subject {
        match &self.subject {
            Subject::Pod(key) => subject(SubjectKind::Pod, key),
            Subject::Claim(key) => subject(SubjectKind::Claim, key),
            Subject::PersistentVolume(name) => subject(SubjectKind::PersistentVolume, name),
            Subject::Node(name) => subject(SubjectKind::Node, name),
            Subject::Namespace(name) => subject(SubjectKind::Namespace, name),
            Subject::Selector(it) => subject(SubjectKind::Namespace, &it.namespace),
            Subject::Workload(it) => subject_of(&it.kind, &it.namespace, &it.name),
        }
    }
}

/// Such as `pod/a or sts/b`.
pub fn called(asked: &[&Asked]) -> String {
    match asked.len() {
        ..=2 => asked.iter().map(|it| &*it.words).collect::<Vec<_>>().join(" or "),
        count => format!("these {count} objects"),
    }
}

/// A name may be `NAMESPACE/NAME`, as findings spell it.
pub fn parse(
    words: &[String],
    selector: Option<&str>,
    namespace: &str,
) -> anyhow::Result<Vec<Asked>> {
    let is_pods = |word: &String| kind_named(word).is_some_and(|it| it.0 == SubjectKind::Pod);
    if let Some(labels) = selector.filter(|it| !it.trim().is_empty()) {
        ensure!(words.iter().all(is_pods), "-l selects pods; give it no name and no other kind");
        if let Err(error) = labels.parse::<Selector>() {
            bail!("the selector {error}");
        }
        let selector = api::PodSelector { namespace: namespace.into(), labels: labels.into() };
        let words = format!("the pods with {labels}");
        return Ok(vec![Asked { words, subject: Subject::Selector(selector) }]);
    }
    let objects = match words {
        [kind, names @ ..] if !kind.contains('/') && !names.is_empty() => {
            names.iter().map(|name| format!("{kind}/{name}")).collect()
        }
        objects => objects.to_vec(),
    };
    ensure!(!objects.is_empty(), "expected {FORMS}");
    let mut all = Vec::<Asked>::new();
    for words in objects {
        let subject = one(&words, namespace)?;
        if all.iter().all(|it| it.subject != subject) {
            all.push(Asked { words, subject });
        }
    }
    Ok(all)
}

fn one(object: &str, namespace: &str) -> anyhow::Result<Subject> {
    let (kind, name) = object.split_once('/').unwrap_or(("", ""));
    ensure!(!kind.is_empty() && !name.is_empty(), "expected {FORMS}, not {object:?}");
    let key = if name.contains('/') { name.into() } else { format!("{namespace}/{name}") };
    Ok(match kind_named(kind) {
        Some((SubjectKind::Pod, _)) => Subject::Pod(key),
        Some((SubjectKind::Claim, _)) => Subject::Claim(key),
        Some((SubjectKind::PersistentVolume, _)) => Subject::PersistentVolume(name.into()),
        Some((SubjectKind::Node, _)) => Subject::Node(name.into()),
        Some((SubjectKind::Namespace, _)) => Subject::Namespace(name.into()),
        known => {
            let (kind, (namespace, name)) = (known.map_or(kind, |it| it.1), split_key(&key));
            let [kind, namespace, name] = [kind, namespace, name].map(Into::into);
            Subject::Workload(api::Workload { kind, namespace, name })
        }
    })
}

#[cfg(test)]
mod tests {
    use moorage_volume_cache::findings::spelling::kind_of;

    use super::*;

    fn parsed(line: &str, selector: Option<&str>) -> anyhow::Result<String> {
        let words: Vec<_> = line.split_whitespace().map(Into::into).collect();
        let objects = parse(&words, selector, "ns")?.into_iter().map(|it| it.object());
        let objects = objects.map(|it| format!("{} {}/{}", kind_of(&it), it.namespace, it.name));
        Ok(objects.collect::<Vec<_>>().join(", "))
    }

    #[test]
    fn kubectls_spellings_are_understood() {
        for (line, expected) in [
            ("pod/db po/db", "Pod ns/db"),
            ("Pods/shop/db", "Pod shop/db"),
            ("pvcs a shop/b", "PersistentVolumeClaim ns/a, PersistentVolumeClaim shop/b"),
            ("pv/one no/a", "PersistentVolume /one, Node /a"),
            ("statefulset.apps/db sts/db", "StatefulSet ns/db"),
            ("deployments.v1.apps web", "Deployment ns/web"),
            ("ds/a job.batch/b ns/c", "DaemonSet ns/a, Job ns/b, Namespace /c"),
            ("cluster/pg", "cluster ns/pg"),
        ] {
            assert_eq!(parsed(line, None).unwrap(), expected);
        }
        for wrong in ["db", "pod/", "/db", "pod/a b", ""] {
            assert!(parsed(wrong, None).unwrap_err().to_string().contains("pvc"), "{wrong}");
        }
    }

    #[test]
    fn a_selector_goes_with_pods_and_no_name() {
        assert!(parsed("", Some("a=b")).is_ok() && parsed("pods", Some("a in (b)")).is_ok());
        assert!(parsed("sts", Some("a=b")).is_err() && parsed("pod/a", Some("a=b")).is_err());
        assert!(parsed("", Some("a=(")).is_err());
    }
}
