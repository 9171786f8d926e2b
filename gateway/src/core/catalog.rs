//! What this gateway serves: the built-in kinds, and those that its operator lists.

use moorage_model::selector::is_dns_label;
use moorage_model::text::quoted;
use moorage_runtime::status::invalid;
use tonic::Status;

use super::kind::{KINDS, Kind, MORE_KINDS};

pub struct Catalog {
    pub extra_kinds: Vec<Kind>,
    /// Sorted, and never empty.
    pub configmap_namespaces: Vec<String>,
}

impl Catalog {
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        KINDS.iter().chain(&MORE_KINDS).chain(&self.extra_kinds)
    }

    /// The kind that the request's `field` names.
    pub fn kind(&self, field: &str, name: &str) -> Result<&Kind, Status> {
        let mut named = self.kinds().filter(|kind| kind.name == name);
        let problem = match (named.next(), named.next()) {
            (Some(kind), None) => return Ok(kind),
            (Some(_), Some(_)) => "is in this gateway's --extra-kind twice".to_owned(),
            (None, _) => {
                let known: Vec<_> = self.kinds().map(|kind| kind.name).collect();
                format!("is not one of {}", known.join(", "))
            }
        };
        Err(invalid(field, format!("{} {problem}", quoted(name))))
    }

    /// The namespaces to watch for a call about `namespace`. The empty name stands for all.
    pub fn scope(&self, kind: &Kind, namespace: &str) -> Vec<String> {
        match (kind.is_confined(), namespace) {
            (true, "") => self.configmap_namespaces.clone(),
            (true, _) => vec![namespace.to_owned()],
            (false, _) => vec![String::new()],
        }
    }
}

/// Reads `KIND=GROUP/VERSION/PLURAL`, where the core group and its slash are left out.
pub fn parse_extra_kind(text: &str) -> Result<Kind, &'static str> {
    const FORM: &str = "expected KIND=GROUP/VERSION/PLURAL, such as Job=batch/v1/jobs";
    let (name, path) = text.split_once('=').ok_or(FORM)?;
    let (api_version, plural) = path.rsplit_once('/').ok_or(FORM)?;
    let is_secret = |word: &str| ["secret", "secrets"].contains(&&*word.to_ascii_lowercase());
    if is_secret(name) || is_secret(plural) {
        return Err("Secrets are never served");
    }
    // These become a URL's path, so nothing in them may lead to another resource.
    let is_path = match api_version.split_once('/') {
        Some((group, version)) => group.split('.').all(is_dns_label) && is_dns_label(version),
        None => api_version == "v1",
    };
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    if !(is_name && is_path && is_dns_label(plural)) {
        return Err(FORM);
    }
    if path == "v1/configmaps" {
        return Err("ConfigMaps are served by --configmap-namespace");
    }
    if Kind::named(name).is_some() {
        return Err("a kind of that name is served already");
    }
    // Flags last as long as the process.
    let [name, api_version, plural] = [name, api_version, plural].map(|it| &*it.to_owned().leak());
    Ok(Kind::extra(name, api_version, plural))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_secrets_or_of_all_configmaps_is_an_extra_kind() {
        for text in [
            "Secret=example.com/v1/things",
            "Thing=v1/secrets",
            "Thing=v1/Secrets",
            "Thing=/v1/secrets",
            "Thing=core/v1/secrets",
            "Thing=v1/secrets/",
            "Thing=v1/%73ecrets",
            "Thing=v1/secrets?x=",
            "Thing=v1/namespaces/a/secrets",
            "Thing=../api/v1/things",
            "Thing=v1/namespaces/a/configmaps",
            "Thing=v1/configmaps",
            "Pod=example.com/v1/pods",
            "=batch/v1/jobs",
            "Job",
        ] {
            assert!(parse_extra_kind(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_kind_is_found_by_its_exact_name_if_only_one_has_it() {
        let extra = ["Job=batch/v1/jobs", "Endpoints=v1/endpoints", "A=a.io/v1/as", "A=b.io/v1/as"];
        let catalog = Catalog {
            extra_kinds: extra.map(|text| parse_extra_kind(text).unwrap()).into(),
            configmap_namespaces: vec!["home".into()],
        };
        let found = |name| match catalog.kind("kind", name) {
            Ok(kind) => kind.permission("list").to_string(),
            Err(status) => status.message().to_owned(),
        };
        assert_eq!(found("Job"), "list jobs.batch cluster-wide");
        assert_eq!(found("Endpoints"), "list endpoints cluster-wide");
        assert_eq!(found("DeviceClass"), "list deviceclasses.resource.k8s.io cluster-wide");
        assert!(found("A").contains("twice"));
        assert!(found("Secret").starts_with("kind \"Secret\" is not one of Pod, Node, "));
        assert!(found("pod").contains("is not one of"));
    }
}
