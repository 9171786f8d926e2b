//! The pieces that findings' sentences and commands are made of.

use std::borrow::Cow;

use jiff::Timestamp;
use moorage_model::name::split_key;
use moorage_model::text::{abridge, printable};

/// Stands for ` for 12m` in a stored message, which must not change as time passes.
pub const AGE: &str = "\0";

/// The age of the finding, which must have begun at `since`, or nothing if that is not known.
pub fn lasting(since: Option<Timestamp>) -> &'static str {
    since.map_or("", |_| AGE)
}

/// Words from the cluster, in quotes and on one line.
pub fn quote(words: &str) -> String {
    format!("\"{}\"", printable(&abridge(words, 1000)))
}

/// ` WHO says "WORDS".`, or nothing.
pub fn says(who: &str, words: Option<impl AsRef<str>>) -> String {
    words.map_or_else(String::new, |words| format!(" {who} says {}.", quote(words.as_ref())))
}

/// `1 node` or `3 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `word`, safe to paste into a shell. Names in a dump or a declaration can be anything.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or("''".into())
}

/// `kubectl VERB KIND NAME`, with the namespace if `key` has one.
pub fn kubectl(verb: &str, kind: &str, key: &str) -> String {
    match split_key(key) {
        ("", name) => format!("kubectl {verb} {kind} {}", shell_word(name)),
        (namespace, name) => {
            format!("kubectl {verb} {kind} {} -n {}", shell_word(name), shell_word(namespace))
        }
    }
}

/// `a`, `a and b`, or `a, b and 3 more`.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    listed_of(names.len(), names)
}

/// The same for `count` names, of which it reads only those that it shows.
pub fn listed_of(count: usize, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().take(3).collect();
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    match names[..] {
        [first, second, third] if count == 3 => format!("{first}, {second} and {third}"),
        [first, second, _] => format!("{first}, {second} and {} more", count - 2),
        _ => names.join(" and "),
    }
}
