//! Paged lists.
//!
//! Lists are in order of a key, and a page token is the last key served. So any replica can go on
//! from it, and an item that exists throughout is served exactly once.

use std::ops::Bound;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use moorage_proto::meta::v1::Staleness;
use moorage_proto::{csiupdater, diskaction, fencer, gateway, nodehealth, volumecache};
use tonic::{Response, Status};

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

    /// The last key of the page before, unless this is the first.
    #[doc(hidden)]
    pub fn after(&self) -> Option<&str> {
        self.after.as_deref()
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

/// The response of a list call.
#[doc(hidden)]
pub trait Paged {
    type Item;

    /// The items, the next page's token and the staleness.
    fn parts(&mut self) -> (&mut Vec<Self::Item>, &mut String, &mut Option<Staleness>);

    /// The field, if there is one, that says what the answer lacks.
    fn caveat(&mut self) -> Option<&mut String> {
        None
    }
}

macro_rules! paged {
    ($($api:ident::$response:ident { $items:ident: $item:ident $(, $caveat:ident)? })*) => {$(
        impl Paged for $api::v1::$response {
            type Item = $api::v1::$item;

            fn parts(&mut self) -> (&mut Vec<Self::Item>, &mut String, &mut Option<Staleness>) {
                (&mut self.$items, &mut self.next_page_token, &mut self.stale)
            }

            $(fn caveat(&mut self) -> Option<&mut String> {
                Some(&mut self.$caveat)
            })?
        }
    )*};
}

paged! {
    csiupdater::ListAttachLimitsResponse { limits: AttachLimit, usage_error }
    diskaction::ListDisksResponse { disks: Disk }
    diskaction::ListRulesResponse { rules: RuleReport }
    diskaction::PreviewRulesResponse { matches: Match, unchecked }
    fencer::ListFenceTargetsResponse { targets: FenceTarget }
    gateway::ListResponse { resources: Resource }
    nodehealth::ListNodeFailuresResponse { failures: NodeFailure }
    volumecache::ListFindingsResponse { findings: Finding }
    volumecache::ListNodesResponse { nodes: Node }
    volumecache::ListReservationsResponse { reservations: Reservation }
    volumecache::ListVolumesResponse { volumes: Volume }
}

/// Every page that `fetch` gives for a page token, as one. It is stale if any page was.
#[doc(hidden)]
pub async fn drain<P: Paged>(
    mut fetch: impl AsyncFnMut(String) -> Result<Response<P>, Status>,
) -> Result<P, Status> {
    let mut whole = fetch(String::new()).await?.into_inner();
    loop {
        let (items, token, stale) = whole.parts();
        if token.is_empty() {
            return Ok(whole);
        }
        let mut page = fetch(std::mem::take(token)).await?.into_inner();
        let (more, next, page_stale) = page.parts();
        items.append(more);
        *stale = stale.take().or(page_stale.take());
        *token = std::mem::take(next);
        if let Some((caveat, later)) = whole.caveat().zip(page.caveat())
            && caveat.is_empty()
        {
            *caveat = std::mem::take(later);
        }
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

    #[tokio::test]
    async fn a_drained_list_keeps_the_staleness_and_the_caveat_of_a_page_in_its_middle() {
        let whole = drain(async |token| {
            let middle = token == "1";
            Ok(Response::new(csiupdater::v1::ListAttachLimitsResponse {
                limits: vec![Default::default()],
                next_page_token: ["1", "11", ""][token.len()].into(),
                stale: middle.then(Staleness::default),
                usage_error: if middle { "down".into() } else { String::new() },
            }))
        });
        let whole = whole.await.unwrap();
        assert_eq!((whole.limits.len(), &*whole.usage_error), (3, "down"));
        assert!(whole.stale.is_some() && whole.next_page_token.is_empty());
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
