//! Text on its way to people.

use std::borrow::Cow;
use std::error::Error;

/// `text`, cut to at most `bytes` with an ellipsis if it is longer.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    const ELLIPSIS: &str = "...";
    if text.len() <= bytes {
        return text.into();
    }
    let end = text.floor_char_boundary(bytes.saturating_sub(ELLIPSIS.len()));
    [&text[..end], ELLIPSIS].concat().into()
}

/// `text`, with its middle left out if it is longer than `bytes`. An error that has passed through
/// many programs has its cause at the end.
#[doc(hidden)]
pub fn abridge(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let tail = text.ceil_char_boundary(text.len() - bytes / 2);
    [&clip(text, bytes / 2), &text[tail..]].concat().into()
}

/// Part of a request, fit to be shown in a message.
#[doc(hidden)]
pub fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, 80))
}

/// Whether `c` could steer a terminal, break a line or reorder one.
pub fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with whatever could steer a terminal or break a line written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if steers(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// A length of time in its largest unit that gives two or more, such as `90s` or `5m`.
pub fn span(length: jiff::SignedDuration) -> String {
    let seconds = length.as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// An error and its causes on one line, without the causes that it already repeats.
pub fn causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_characters_whole() {
        assert_eq!(clip("short", 5), "short");
        assert_eq!(clip("ééééé", 8), "éé...");
    }

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(printable("a\u{1b}[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
    }
}
