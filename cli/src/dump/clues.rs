//! What a file's path and text show, where its documents do not say what they are.

use moorage_volume_cache::objects::Kind;

use super::fault::Fault;

/// The kind that a file or folder is named for, as `node`, `storage-classes` or `pvcs` are.
fn kind_named(word: &str) -> Option<Kind> {
    let word = word.to_lowercase().replace(['-', '_'], "");
    match &*word {
        "pv" | "pvs" => Some(Kind::PersistentVolume),
        "pvc" | "pvcs" => Some(Kind::Claim),
        _ => Kind::TABLE.iter().copied().find(|kind| {
            let (_, name, plural) = kind.spelling();
            word.eq_ignore_ascii_case(name) || word == plural
        }),
    }
}

/// The file's name without its extensions, and then its folders from the nearest on.
fn words(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').map(|part| part.split('.').next().unwrap_or(part))
}

/// The kind of an object in the file at `path` that does not give its own. The path ends in the kind,
/// then perhaps the object's namespace, then perhaps its name.
pub fn kind_by_path(path: &str, namespace: &str, name: &str) -> Option<Kind> {
    let mut words = words(path).peekable();
    for own in [name, namespace] {
        words.next_if(|word| own.split('.').next() == Some(word));
    }
    kind_named(words.next()?)
}

/// Whether `kind`, which is none that is read, was probably one before someone edited it.
pub fn is_misspelt(api_version: Option<&str>, kind: &str) -> bool {
    let is_word = kind.chars().all(|c| c.is_ascii_alphanumeric());
    Kind::TABLE.iter().map(|it| it.spelling()).any(|(version, name, _)| {
        api_version == Some(version) && (!is_word || kind.eq_ignore_ascii_case(name))
    })
}

/// What a file that cannot be parsed takes away.
#[derive(Debug, PartialEq, Eq)]
pub enum Loss {
    /// Nothing that is judged.
    Nothing,
    /// Objects of this optional kind.
    Optional(Kind),
    /// Perhaps objects that answers rest on.
    Unknown,
}

/// The value after each `kind:` in `text`, which is empty where it is not a plain word.
fn kinds_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("kind").filter_map(|(at, key)| {
        let rest = text[at + key.len()..].trim_start_matches(['"', '\'', ' ']).strip_prefix(':')?;
        let rest = rest.trim_start_matches(['"', '\'', ' ']);
        let end = rest.find(|it: char| !it.is_ascii_alphanumeric()).unwrap_or(rest.len());
        Some(rest[..end].strip_suffix("List").map_or(&rest[..end], |it| it))
            .filter(|_| &rest[..end] != "List")
    })
}

/// What is lost with the file at `path`, whose `text` has `fault`. In doubt, it is unknown: a
/// reference to a Pod counts as a Pod.
pub fn loss(path: &str, text: &str, fault: &Fault) -> Loss {
    let kinds: Vec<_> = kinds_in(text).collect();
    let named: Vec<_> = words(path).take(2).filter_map(kind_named).collect();
    if let [kind] = named[..]
        && kind.is_optional()
        && kinds.contains(&kind.spelling().1)
    {
        return Loss::Optional(kind);
    }
    let may_be_judged = |name: &&str| name.is_empty() || Kind::named(None, name).is_some();
    let is_named_for =
        |kind: &str| words(path).take(2).any(|it| it.starts_with(&kind.to_lowercase()));
    let is_unrelated = match kinds.first() {
        None => !["apiVersion", "items", "metadata"].iter().any(|key| text.contains(key)),
        // The lost end of a mixed list may have held any kind.
        Some(first) if fault.is_cut_short() && !is_named_for(first) => false,
        Some(_) => !kinds.iter().any(may_be_judged),
    };
    if is_unrelated && named.is_empty() { Loss::Nothing } else { Loss::Unknown }
}

/// Whether `text` starts as the output of `kubectl get -o json` or `-o yaml` does.
pub fn is_objects(text: &str) -> bool {
    let start = &text[..text.floor_char_boundary(1024)];
    let opens = ["{", "[", "-", "#", "apiVersion", "kind", "allow", "No resources", "Warning: "];
    opens.iter().any(|it| start.trim_start().starts_with(it))
        && (start.contains("apiVersion:") || start.contains("\"apiVersion\""))
}

/// What `text` is, if it is output that kubectl makes for people.
pub fn for_people(text: &str) -> Option<&'static str> {
    let first = text.lines().next()?;
    let mut columns = first.split_whitespace();
    match columns.next()? {
        "NAME" | "NAMESPACE" | "LAST" if columns.next().is_some() => Some("kubectl's table"),
        "Name:" if first.starts_with("Name:  ") => Some("the output of `kubectl describe`"),
        _ => None,
    }
}
