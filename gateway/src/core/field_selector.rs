//! Kubernetes' field selectors, in the syntax of `kubectl get --field-selector`.
//!
//! A selector is terms joined by commas, all of which must hold: `PATH=VALUE`, `PATH==VALUE` or
//! `PATH!=VALUE`. In a value, `\`, `,` and `=` take a backslash, and white space counts.

use moorage_model::text::quoted;

use super::kind::Kind;
use super::object::Object;

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

/// Why a text is no field selector for a kind.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("has the term {0}, which lacks an operator (=, == or !=)")]
    NoOperator(String),
    #[error(r"has the value {0}, in which a backslash must come before each \, comma and =, and nothing else")]
    Escape(String),
    #[error("names {path}, but a {kind} can be selected only by {}", supported.join(", "))]
    Unsupported { path: String, kind: &'static str, supported: Vec<&'static str> },
}

#[derive(Debug, PartialEq, Eq)]
enum Field {
    Name,
    Namespace,
    /// An index into the kind's field paths.
    Own(usize),
}

#[derive(Debug)]
struct Term {
    field: Field,
    equal: bool,
    value: String,
}

/// A selector that is parsed for one kind. The empty one matches everything.
#[derive(Debug)]
pub struct FieldSelector(Vec<Term>);

impl FieldSelector {
    pub fn parse(kind: &Kind, text: &str) -> Result<Self, FieldError> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        });
        // Kubernetes skips a term with neither path nor value.
        let terms = terms
            .filter(|term| !matches!(*term, "" | "=" | "==" | "!="))
            .map(|term| Term::parse(kind, term));
        terms.collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|term| {
            let value = match term.field {
                Field::Name => object.name.as_str(),
                Field::Namespace => &object.namespace,
                Field::Own(index) => &object.fields[index],
            };
            (value == term.value) == term.equal
        })
    }

    /// The namespaces that it requires an object to be in.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let terms = self.0.iter().filter(|term| term.field == Field::Namespace && term.equal);
        terms.map(|term| term.value.as_str())
    }
}

impl Term {
    fn parse(kind: &Kind, text: &str) -> Result<Self, FieldError> {
        let (left, right) =
            text.split_once('=').ok_or_else(|| FieldError::NoOperator(quoted(text)))?;
        let (path, equal, value) = match left.strip_suffix('!') {
            Some(path) => (path, false, right),
            None => (left, true, right.strip_prefix('=').unwrap_or(right)),
        };
        let own = kind.fields.paths;
        let field = match (path, own.iter().position(|known| *known == path)) {
            (NAME, _) => Field::Name,
            (NAMESPACE, _) if kind.namespaced => Field::Namespace,
            (_, Some(index)) => Field::Own(index),
            (_, None) => {
                let shared: &[&str] = if kind.namespaced { &[NAME, NAMESPACE] } else { &[NAME] };
                let supported = [shared, own].concat();
                return Err(FieldError::Unsupported {
                    path: quoted(path),
                    kind: kind.name,
                    supported,
                });
            }
        };
        Ok(Self { field, equal, value: unescape(value).ok_or(FieldError::Escape(quoted(value)))? })
    }
}

fn unescape(text: &str) -> Option<String> {
    let (mut value, mut rest) = (String::new(), text.chars());
    while let Some(next) = rest.next() {
        value.push(match next {
            '\\' => rest.next().filter(|escaped| matches!(escaped, '\\' | ',' | '='))?,
            '=' => return None,
            plain => plain,
        });
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use moorage_model::object::Encoded;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn selects(text: &str, node: &str) -> Result<bool, FieldError> {
        let kind = Kind::named("Pod").unwrap();
        let pod = json!({"metadata": {"name": "db", "namespace": "a"}, "spec": {"nodeName": node}});
        let pod = Object::read(kind, &Encoded::Json(pod.to_string().into())).unwrap();
        Ok(FieldSelector::parse(kind, text)?.matches(&pod))
    }

    #[test]
    fn every_term_must_hold_and_an_unset_field_is_empty() {
        let cases = [
            ("", true),
            (",metadata.name==db,,metadata.namespace=a", true),
            ("status.phase=,spec.hostNetwork=false,spec.nodeName!=", true),
            ("spec.nodeName=n1,metadata.name!=db", false),
            ("spec.nodeName= n1", false),
        ];
        for (text, expected) in cases {
            assert_eq!(selects(text, "n1"), Ok(expected), "{text}");
        }
    }

    #[test]
    fn an_unsupported_field_is_refused_with_the_supported_ones() {
        let error = FieldSelector::parse(Kind::named("Node").unwrap(), "metadata.namespace=a");
        assert_eq!(
            error.unwrap_err().to_string(),
            "names \"metadata.namespace\", but a Node can be selected only by metadata.name, \
             spec.unschedulable"
        );
    }

    #[test]
    fn a_missing_operator_or_a_stray_backslash_is_refused() {
        assert!(matches!(selects("spec.nodeName", ""), Err(FieldError::NoOperator(_))));
        for value in [r"a\", r"\n", "a=b", "=="] {
            let outcome = selects(&format!("spec.nodeName={value}"), "");
            assert!(matches!(outcome, Err(FieldError::Escape(_))), "{value}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_a_selector_or_a_printable_error(text in r".*|(metadata\.name|[=!,\\é]){0,9}") {
            if let Err(error) = selects(&text, "") {
                prop_assert!(!error.to_string().contains(char::is_control));
            }
        }

        #[test]
        fn any_value_selects_itself_once_escaped(node in r".*|[=!,\\a]{0,6}") {
            let value = node.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            let [equal, unequal] = ["=", "!="].map(|op| format!("spec.nodeName{op}{value},"));
            prop_assert_eq!(selects(&equal, &node), Ok(true));
            prop_assert_eq!(selects(&unequal, &node), Ok(false));
        }
    }
}
