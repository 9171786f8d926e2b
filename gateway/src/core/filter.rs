//! Which objects a call asks for.
//!
//! A filter that could never match because of what the gateway serves is refused, so an empty
//! answer always means that there are no such objects.

use moorage_model::selector::{Selector, is_dns_label};
use moorage_model::text::quoted;
use moorage_runtime::status::invalid;
use tonic::Status;

use super::field_selector::FieldSelector;
use super::kind::Kind;
use super::object::Object;

/// Selectors are tried on every change while other subscribers wait, so their size is bounded.
const LONGEST_SELECTOR: usize = 16 << 10;

/// A request's words for what it wants.
pub struct Query<'a> {
    pub namespace: &'a str,
    pub labels: &'a str,
    pub fields: &'a str,
}

pub struct Filter {
    namespace: Option<String>,
    labels: Selector,
    fields: FieldSelector,
}

impl Filter {
    /// Checks `query`. ConfigMaps are served from the namespaces `confined_to` alone.
    pub fn parse(kind: &Kind, query: &Query, confined_to: &[String]) -> Result<Self, Status> {
        let labels = selector("label_selector", query.labels, str::parse)?;
        let fields =
            selector("field_selector", query.fields, |text| FieldSelector::parse(kind, text))?;

        let namespace = Some(query.namespace).filter(|namespace| !namespace.is_empty());
        let by_field = fields.namespaces().map(|namespace| ("field_selector", namespace));
        for (field, asked) in
            namespace.map(|asked| ("namespace", asked)).into_iter().chain(by_field)
        {
            let problem = if !kind.namespaced {
                format!("a {} has no namespace", kind.name)
            } else if kind.is_confined() && !confined_to.iter().any(|it| it == asked) {
                let served = confined_to.join(" and ");
                format!("this gateway serves the ConfigMaps of namespace {served} only")
            } else if !is_dns_label(asked) {
                "no namespace can have that name".to_owned()
            } else {
                continue;
            };
            return Err(invalid(field, format!("asks for {}, but {problem}", quoted(asked))));
        }
        Ok(Self { namespace: namespace.map(Into::into), labels, fields })
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *object.namespace == *namespace)
            && self.fields.matches(object)
            && self.labels.matches_by(|key| object.label(key))
    }
}

fn selector<T, E: ToString>(
    field: &str,
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<T, Status> {
    if text.len() > LONGEST_SELECTOR {
        return Err(invalid(field, format!("is longer than {LONGEST_SELECTOR} bytes")));
    }
    parse(text).map_err(|error| invalid(field, error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_that_could_never_match_is_refused_with_the_reason() {
        let long = "a,".repeat(LONGEST_SELECTOR);
        let cases = [
            (["Node", "a", "", ""], "a Node has no namespace"),
            (["Pod", "*", "", ""], "no namespace can have that name"),
            (["ConfigMap", "a", "", ""], "namespace home only"),
            (["ConfigMap", "", "", "metadata.namespace=a"], "namespace home only"),
            (["Pod", "", &long, ""], "label_selector is longer than"),
        ];
        for ([kind, namespace, labels, fields], reason) in cases {
            let (kind, query) = (Kind::named(kind).unwrap(), Query { namespace, labels, fields });
            let status = Filter::parse(kind, &query, &["home".into()]).err();
            let status = status.unwrap();
            assert_eq!(status.code(), tonic::Code::InvalidArgument);
            assert!(status.message().contains(reason), "{status}");
        }
    }
}
