//! Device path globs, in the dialect of gobwas/glob 0.2.3 with no separators, as HwameiStor uses it.
//!
//! A glob becomes a regular expression over the whole path, so matching takes linear time. The
//! dialect's oddities are kept, since rules written for HwameiStor must reserve the same disks:
//! `*` crosses `/`, a class is one range or one list, `^` does not negate, braces that are still
//! open close at the end, and a final backslash is dropped. In a pattern of just text, a star and
//! text, the two texts may overlap, which is how `/dev/**/sda` matches `/dev/sda`.

use std::str::Chars;

use regex::{Regex, RegexBuilder};

/// Bounds the memory that one pattern can take.
const LARGEST_PROGRAM: usize = 1 << 20;

/// Why a pattern is no glob.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GlobError {
    #[error("a [ is never closed")]
    UnclosedClass,
    #[error("a [] holds no character")]
    EmptyClass,
    #[error("a [] holds one range and nothing else; write {{[a-c],[0-9]}} for several")]
    CrowdedRange,
    #[error("the range {0}-{1} runs backwards")]
    BackwardRange(char, char),
    #[error("it holds a NUL or a replacement character")]
    Unreadable,
    #[error("it is too long or too deeply nested")]
    TooComplex,
}

/// A compiled glob.
#[derive(Clone, Debug)]
pub enum Glob {
    /// A path must start with the first and end with the second.
    Ends(String, String),
    General(Regex),
}

impl Glob {
    pub fn new(pattern: &str) -> Result<Self, GlobError> {
        // The original stops reading at these, which would widen the pattern.
        if pattern.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(GlobError::Unreadable);
        }
        if let Some((start, end)) = pattern.split_once("**").or_else(|| pattern.split_once('*'))
            && ![start, end].iter().any(|text| text.contains(['*', '?', '[', '{', '\\']))
        {
            return Ok(Self::Ends(start.into(), end.into()));
        }
        let (mut regex, mut open_braces) = (String::new(), 0);
        let mut rest = pattern.chars();
        while let Some(next) = rest.next() {
            match next {
                '*' => regex.push_str(".*"),
                '?' => regex.push('.'),
                '[' => regex.push_str(&class(&mut rest)?),
                '{' => {
                    open_braces += 1;
                    regex.push_str("(?:");
                }
                ',' if open_braces > 0 => regex.push('|'),
                '}' if open_braces > 0 => {
                    open_braces -= 1;
                    regex.push(')');
                }
                '\\' => regex.extend(rest.next().map(literal)),
                other => regex.push_str(&literal(other)),
            }
        }
        let whole = format!("(?s)^{regex}{}$", ")".repeat(open_braces));
        let compiled = RegexBuilder::new(&whole).size_limit(LARGEST_PROGRAM).build();
        compiled.map(Self::General).map_err(|_| GlobError::TooComplex)
    }

    /// Whether all of `path` fits.
    pub fn matches(&self, path: &str) -> bool {
        match self {
            Self::Ends(start, end) => path.starts_with(start) && path.ends_with(end),
            Self::General(regex) => regex.is_match(path),
        }
    }
}

fn literal(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

/// Translates a class whose `[` has been read.
fn class(rest: &mut Chars) -> Result<String, GlobError> {
    let negated = rest.as_str().starts_with('!');
    if negated {
        rest.next();
    }
    let is_range = rest.clone().nth(1) == Some('-');
    let mut take = || rest.next().ok_or(GlobError::UnclosedClass);
    let mut members = String::new();
    if is_range {
        let (low, _dash, high) = (take()?, take()?, take()?);
        if high < low {
            return Err(GlobError::BackwardRange(low, high));
        }
        if take()? != ']' {
            return Err(GlobError::CrowdedRange);
        }
        members = format!("{}-{}", literal(low), literal(high));
    } else {
        loop {
            match take()? {
                ']' if members.is_empty() => return Err(GlobError::EmptyClass),
                ']' => break,
                '\\' => members.push_str(&literal(take()?)),
                other => members.push_str(&literal(other)),
            }
        }
    }
    Ok(format!("[{}{members}]", if negated { "^" } else { "" }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    /// The fixture holds the answers that gobwas/glob 0.2.3 gave.
    #[test]
    fn every_recorded_pattern_matches_what_it_does_in_hwameistor() {
        #[derive(serde::Deserialize)]
        struct Recorded {
            paths: Vec<String>,
            matches: BTreeMap<String, Value>,
        }
        let Recorded { paths, matches } =
            serde_json::from_str(include_str!("../../fixtures/globs.json")).unwrap();
        assert_eq!(matches.len(), 30);
        for (pattern, expected) in matches {
            let ours = Glob::new(&pattern).map_or(json!("invalid"), |glob| {
                paths.iter().filter(|path| glob.matches(path)).cloned().collect()
            });
            assert_eq!(ours, expected, "{pattern}");
        }
    }

    #[test]
    fn the_corners_of_the_grammar_are_kept() {
        let cases = [
            ("[ab-d]", "-", "c"),
            ("[!a-c]", "d", "b"),
            ("[!!]", "a", "!"),
            (r"[\]a]", "]", r"\"),
            ("[]-a]", "^", "b"),
            ("a}]", "a}]", "a"),
            (r"a\", "a", r"a\"),
            ("{a,{b,c}d}", "cd", "c"),
            (r"{a\,b}", "a,b", "a"),
            ("?", "é", ""),
            ("a?*", "a\nb", "b\na"),
            ("/dev/sda*a", "/dev/sda", "/dev/sdab"),
            ("/dev/**/sd?", "/dev/x/sda", "/dev/sda"),
        ];
        for (pattern, fits, does_not) in cases {
            let glob = Glob::new(pattern).unwrap();
            assert!(glob.matches(fits) && !glob.matches(does_not), "{pattern}");
        }
    }

    #[test]
    fn a_broken_pattern_says_how() {
        let cases = [
            ("sd[a", GlobError::UnclosedClass),
            ("sd[a-]", GlobError::BackwardRange('a', ']')),
            ("sd[!]", GlobError::EmptyClass),
            ("sd[a-c0-9]", GlobError::CrowdedRange),
            ("*\0a", GlobError::Unreadable),
            (&"{".repeat(100_000), GlobError::TooComplex),
        ];
        for (pattern, error) in cases {
            assert_eq!(Glob::new(pattern).unwrap_err(), error);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_short_pattern_never_becomes_a_broken_regex(pattern in r".{0,8}|[-a!^*?,{}\[\]\\]{0,12}") {
            prop_assert_ne!(Glob::new(&pattern).err(), Some(GlobError::TooComplex));
        }

        #[test]
        fn escaped_text_matches_only_itself(text in "[^\0\u{fffd}]{0,12}") {
            let glob = Glob::new(&text.chars().flat_map(|c| ['\\', c]).collect::<String>()).unwrap();
            prop_assert!(glob.matches(&text));
            prop_assert!(!glob.matches(&(text + "\n")));
        }
    }
}
