//! One segment, parsed as far as it takes to tell objects from lists and to cut the objects out.

use bytes::Bytes;
use serde_json::Value;

use super::fault::Fault;

/// Kubernetes' own objects nest about 15 deep, and CRDs about 40.
pub const DEEPEST: usize = 100;

/// Is shown a list as far as it has been read, and its next item. Returns whether it has taken the
/// item, which the list then does not keep.
pub type Taker<'a> = &'a mut dyn FnMut(&Document, &Document) -> bool;

/// An object, or a list of them.
#[derive(Debug, Default)]
pub struct Document {
    pub line: usize,
    pub api_version: Option<String>,
    pub kind: Option<String>,
    /// Set for a list: the items that were not taken.
    pub items: Option<Vec<Document>>,
    /// It is only an array, as `jq .items` leaves.
    pub is_bare: bool,
    /// The object as JSON, without a list's items.
    pub json: Bytes,
}

impl Document {
    /// Notes one of its fields, whose value is `json`.
    pub fn note(&mut self, key: &str, json: &[u8]) {
        match key {
            "apiVersion" => self.api_version = serde_json::from_slice(json).ok(),
            "kind" => self.kind = serde_json::from_slice(json).ok(),
            _ => {}
        }
    }

    /// Offers `item` to `take`, unless an earlier one was kept: items count in their order.
    pub fn push(&mut self, item: Self, take: Taker) {
        if !(self.items.as_ref().is_none_or(Vec::is_empty) && take(self, &item)) {
            self.items.get_or_insert_default().push(item);
        }
    }

    /// Whether the rest of this list can no longer change what `item` is.
    ///
    /// kubectl writes a list's kind after its items, but in the core group only lists have items.
    pub fn has_settled(&self, item: &Self) -> bool {
        let names_itself = item.api_version.is_some() && item.kind.is_some();
        match (self.api_version.as_deref(), &self.kind) {
            (version, Some(kind)) => kind.ends_with("List") && (names_itself || version.is_some()),
            (version, None) => names_itself && (self.is_bare || version == Some("v1")),
        }
    }

    /// The API version and kind that this list gives its items.
    pub fn implied(&self) -> Option<(&str, &str)> {
        implied(self.api_version.as_deref(), self.kind.as_deref()?)
    }

    /// Whether it is a list that goes on in another page.
    pub fn continues(&self) -> bool {
        let list: Value = serde_json::from_slice(&self.json).unwrap_or_default();
        list["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty())
    }

    /// Its items if it is nothing but a list of objects, and otherwise itself.
    pub fn unwrapped(self) -> Vec<Self> {
        match self {
            Self { kind: None, api_version: None, items: Some(items), .. }
                if items.iter().all(|item| item.kind.is_some()) =>
            {
                items
            }
            document => vec![document],
        }
    }
}

/// The API version and kind of the items of a list of this version and kind.
pub fn implied<'a>(api_version: Option<&'a str>, kind: &'a str) -> Option<(&'a str, &'a str)> {
    api_version.zip(kind.strip_suffix("List").filter(|it| !it.is_empty()))
}

pub fn too_deep(line: usize) -> Fault {
    Fault { line, cause: format!("this nests more than {DEEPEST} deep") }
}
