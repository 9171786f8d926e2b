//! Paged lists.
//!
//! Lists are in order of a key, and a page token is the last key served. So any replica can go on
//! from it, and an item that exists throughout is served exactly once.

use std::ops::Bound;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tonic::Status;

use crate::status::invalid;

const DEFAULT_SIZE: usize = 500;
const LARGEST_SIZE: usize = 5000;
/// Well under the 4 MiB that gRPC clients accept by default.
const MOST_BYTES: usize = 3 << 20;
const TOKEN_PREFIX: &str = "after:";

/// Which page a caller wants.
#[derive(Debug)]
pub struct Page {
    size: usize,
    after: Option<String>,
}

impl Page {
    /// Checks a request's `page_size` and `page_token`.
    pub fn parse(size: i32, token: &str) -> Result<Self, Status> {
        let size = match usize::try_from(size) {
            Ok(0) => DEFAULT_SIZE,
            Ok(size) => size.min(LARGEST_SIZE),
            Err(_) => return Err(invalid("page_size", "is negative")),
        };
        if token.is_empty() {
            return Ok(Self { size, after: None });
        }
        let text = URL_SAFE_NO_PAD.decode(token).ok().and_then(|raw| String::from_utf8(raw).ok());
        match text.as_deref().and_then(|text| text.strip_prefix(TOKEN_PREFIX)) {
            Some(key) => Ok(Self { size, after: Some(key.to_owned()) }),
            None => Err(invalid("page_token", "is not the next_page_token of an earlier page")),
        }
    }

    /// The keys that this page and later ones cover, for a `BTreeMap`'s `range::<str, _>`.
    pub fn range(&self) -> (Bound<&str>, Bound<&str>) {
        (self.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
    }

    /// Takes one page from the keyed `items` in [`Self::range`], and returns it with the next
    /// page's token.
    pub fn fill<K: AsRef<str>, M: prost::Message>(
        &self,
        items: impl IntoIterator<Item = (K, M)>,
    ) -> (Vec<M>, String) {
        let (mut page, mut bytes, mut last) = (Vec::new(), 0, None::<K>);
        for (key, item) in items {
            bytes += item.encoded_len();
            if let Some(last) = &last
                && (page.len() == self.size || bytes > MOST_BYTES)
            {
                return (page, URL_SAFE_NO_PAD.encode([TOKEN_PREFIX, last.as_ref()].concat()));
            }
            page.push(item);
            last = Some(key);
        }
        (page, String::new())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn page_lengths(items: &BTreeMap<String, String>, size: i32) -> Vec<usize> {
        let (mut lengths, mut token) = (Vec::new(), String::new());
        loop {
            let page = Page::parse(size, &token).unwrap();
            let rest = items.range::<str, _>(page.range()).map(|(key, item)| (key, item.clone()));
            let (served, next) = page.fill(rest);
            lengths.push(served.len());
            if next.is_empty() {
                return lengths;
            }
            token = next;
        }
    }

    fn items(count: usize, bytes: usize) -> BTreeMap<String, String> {
        (0..count).map(|n| (n.to_string(), "x".repeat(bytes))).collect()
    }

    #[test]
    fn a_full_last_page_has_no_token() {
        assert_eq!(page_lengths(&items(6, 1), 3), [3, 3]);
        assert_eq!(page_lengths(&items(0, 1), 3), [0]);
    }

    #[test]
    fn large_items_shorten_the_page() {
        assert_eq!(page_lengths(&items(5, 1 << 20), 0), [2, 2, 1]);
    }

    #[test]
    fn a_made_up_token_or_negative_size_is_invalid() {
        assert_eq!(Page::parse(-1, "").unwrap_err().message(), "page_size is negative");
        assert!(Page::parse(0, "YWJj").unwrap_err().message().starts_with("page_token"));
    }
}
