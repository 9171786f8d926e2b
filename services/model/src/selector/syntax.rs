//! Kubernetes' label selectors, in the syntax of `kubectl get -l`.
//!
//! A selector is requirements joined by commas, all of which must hold:
//!
//! ```text
//! KEY   !KEY   KEY=VALUE   KEY==VALUE   KEY!=VALUE   KEY>N   KEY<N   KEY in (A,B)   KEY notin (A,B)
//! ```
//!
//! A value may be empty. `!=` and `notin` also hold for an object without the label.

use std::iter::Peekable;
use std::str::FromStr;

use super::matching::{Requirement, Selector, Term, Test};
use crate::Name;
use crate::text::quoted;

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// Why a text is no label selector.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("has {found} where {expected} should be")]
    Unexpected { found: String, expected: &'static str },
    #[error("has {0}, which is not a valid label key")]
    Key(String),
    #[error("has {0}, which is not a valid label value")]
    Value(String),
    #[error("compares with {0}, which is not a whole number")]
    Number(String),
}

/// The empty selector matches everything.
impl FromStr for Selector {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        let mut parser = Parser(Tokens(text).peekable());
        let mut requirements = Vec::new();
        while parser.0.peek().is_some() {
            if !requirements.is_empty() {
                parser.expect(",", "a comma")?;
            }
            requirements.push(parser.requirement()?);
        }
        Ok(Self::from_iter([Term { labels: requirements, fields: Vec::new() }]))
    }
}

/// The symbols and words of a text.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start_matches(SPACES);
        let length = match text.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
            _ if text.starts_with("==") || text.starts_with("!=") => 2,
            Some(end) => end.max(1),
            None => text.len(),
        };
        let (token, rest) = text.split_at(length);
        self.0 = rest;
        (!token.is_empty()).then_some(token)
    }
}

struct Parser<'a>(Peekable<Tokens<'a>>);

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<Requirement, LabelError> {
        let negated = self.take("!");
        let key = self.word().ok_or_else(|| self.unexpected("a key"))?;
        if !is_key(key) {
            return Err(LabelError::Key(quoted(key)));
        }
        let test = if negated {
            Test::DoesNotExist
        } else if self.0.peek().is_none_or(|next| *next == ",") {
            Test::Exists
        } else if self.take("=") || self.take("==") {
            Test::In([self.value()?].into())
        } else if self.take("!=") {
            Test::NotIn([self.value()?].into())
        } else if self.take("in") {
            Test::In(self.values()?)
        } else if self.take("notin") {
            Test::NotIn(self.values()?)
        } else if self.take(">") {
            Test::Above(self.number()?)
        } else if self.take("<") {
            Test::Below(self.number()?)
        } else {
            return Err(self.unexpected("an operator (=, ==, !=, in, notin, <, >)"));
        };
        Ok(Requirement { key: Name::new(key), test })
    }

    fn value(&mut self) -> Result<Name, LabelError> {
        match self.word() {
            Some(word) if !is_name(word) => Err(LabelError::Value(quoted(word))),
            word => Ok(Name::new(word.unwrap_or_default())),
        }
    }

    fn values(&mut self) -> Result<Box<[Name]>, LabelError> {
        self.expect("(", "an opening parenthesis")?;
        let mut values = vec![self.value()?];
        while self.take(",") {
            values.push(self.value()?);
        }
        self.expect(")", "a comma or a closing parenthesis")?;
        Ok(values.into())
    }

    fn number(&mut self) -> Result<i64, LabelError> {
        let value = self.value()?;
        value.parse().map_err(|_| LabelError::Number(quoted(&value)))
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !token.starts_with(SYMBOLS))
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.next_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<(), LabelError> {
        if self.take(token) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    fn unexpected(&mut self, expected: &'static str) -> LabelError {
        let found = self.0.peek().map_or_else(|| "its end".to_owned(), |token| quoted(token));
        LabelError::Unexpected { found, expected }
    }
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => {
            prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_name(name)
        }
        None => is_name(key),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_made_of(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether `text` has the characters of a namespace's name, or of one part of a domain.
pub fn is_dns_label(text: &str) -> bool {
    is_made_of(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

/// Whether `text` starts and ends with a `plain` character, with those and `inner` ones between.
fn is_made_of(text: &str, plain: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(selector: &Selector) -> bool {
        let labels = [("app", "db"), ("a.io/n", "7"), ("blank", ""), ("in", "notin")];
        selector.matches_by(|key| labels.iter().find(|label| label.0 == key).map(|label| label.1))
    }

    #[test]
    fn each_operator_means_what_it_does_in_kubernetes() {
        let holding = ["", " ", "app", "!x", "app == db", "x!=a", "x!=", "blank=", "blank in ()"];
        let also = ["app in(a,db)", "x notin (a)", "a.io/n>6,a.io/n<8", "in in (notin)"];
        for text in holding.into_iter().chain(also) {
            assert!(matches(&text.parse().unwrap()), "{text}");
        }
        for text in ["x", "!app", "app=DB", "x=", "app,x", "app notin (db,)", "app>0", "a.io/n<7"] {
            assert!(!matches(&text.parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn an_error_points_at_the_slip() {
        let cases = [
            ("app,", "has its end where a key should be"),
            ("app db", "has \"db\" where an operator (=, ==, !=, in, notin, <, >) should be"),
            ("!app=db", "has \"=\" where a comma should be"),
            ("app in (a", "has its end where a comma or a closing parenthesis should be"),
            ("A.io/n", "has \"A.io/n\", which is not a valid label key"),
            ("app=db*", "has \"db*\", which is not a valid label value"),
            ("app>x", "compares with \"x\", which is not a whole number"),
        ];
        for (text, message) in cases {
            assert_eq!(text.parse::<Selector>().unwrap_err().to_string(), message);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_a_selector_or_a_printable_error(text in ".*|(app|in|[ =!(),<>7é/]){0,9}") {
            match text.parse::<Selector>() {
                Ok(selector) => {
                    let padded = format!(" {text}\t").parse().unwrap();
                    prop_assert_eq!(matches(&selector), matches(&padded));
                }
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }

        #[test]
        fn a_requirement_and_its_opposite_never_agree(key in "app|blank|x", value in "db|a|") {
            let pairs = [
                (format!("{key}={value}"), format!("{key}!={value}")),
                (format!("{key} in (b,{value})"), format!("{key} notin ({value},b)")),
                (key.clone(), format!("!{key}")),
            ];
            for (one, other) in pairs {
                prop_assert_ne!(matches(&one.parse().unwrap()), matches(&other.parse().unwrap()));
                prop_assert!(!matches(&[one, other].join(",").parse().unwrap()));
            }
        }
    }
}
