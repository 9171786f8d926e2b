//! Finding pods, claims, PersistentVolumes and nodes by a part of their name.

use moorage_model::name::split_key;

use crate::cache::{ALL, Cache, Filter};
use crate::findings::{Subject, SubjectKind, subject};

/// The best `most` of the objects whose `namespace/name` holds `text`, and how many there are.
pub fn search(cache: &Cache, text: &str, most: usize) -> (Vec<Subject>, usize) {
    let (graph, every, text) = (&cache.graph, Filter::default(), text.to_lowercase());
    let objects = (cache.nodes().find(&every, ALL).map(|node| (SubjectKind::Node, &node.name)))
        .chain(graph.pods().map(|(key, _)| (SubjectKind::Pod, key)))
        .chain(graph.claims().map(|(key, _)| (SubjectKind::Claim, key)))
        .chain(graph.persistent_volumes().map(|(key, _)| (SubjectKind::PersistentVolume, key)));
    let mut found: Vec<_> = objects
        .filter(|(_, key)| key.contains(&text))
        .map(|(kind, key)| {
            let names = [key.as_str(), split_key(key).1];
            let is_whole = names.contains(&&*text);
            let is_start = names.iter().any(|name| name.starts_with(&text));
            (!is_whole, !is_start, key.len(), key.as_str(), kind)
        })
        .collect();
    let total = found.len();
    if total > most {
        found.select_nth_unstable(most);
        found.truncate(most);
    }
    found.sort_unstable();
    (found.into_iter().map(|(.., key, kind)| subject(kind, key)).collect(), total)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::*;

    #[test]
    fn a_whole_name_comes_before_a_start_and_that_before_a_part() {
        let cache = Cache::of([
            node("a-db"),
            node("web"),
            pod("db-0", "web", "db"),
            claim("db", "pv-of-db"),
            persistent_volume("pv-of-db", "h", "db"),
        ]);
        let names = |text, most| {
            let (found, total) = search(&cache, text, most);
            (found.into_iter().map(|it| it.name).collect::<Vec<_>>().join(" "), total)
        };
        assert_eq!(names("DB", 9), ("db db-0 a-db pv-of-db".into(), 4));
        assert_eq!(names("db", 2), ("db db-0".into(), 4));
        assert_eq!(names("/db-", 9), ("db-0".into(), 1));
        assert_eq!(names("dc", 9), (String::new(), 0));
    }
}
