//! No source files of a crate import each other in a circle.
//!
//! A file imports the file that a path in it leads to, so a child that takes an item from its parent
//! is in a circle with a parent that uses the child. Declaring a module imports nothing, and a file's
//! own `mod tests` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A module's path below its crate's root.
type Module = Vec<String>;

/// Words and single signs, with `::` as `:`, and without comments, strings and tests.
fn tokens(source: &str) -> Vec<String> {
    let source = source.split("mod tests {").next().unwrap_or_default();
    let lines: Vec<_> =
        source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let text = lines.join(" ").replace("\\\\", "").replace("\\\"", "").replace("'\"'", "");
    let code =
        text.split('"').step_by(2).collect::<String>().replace(": ", " , ").replace("::", ":");
    let spaced = |sign: char| match sign.is_alphanumeric() || sign == '_' {
        true => sign.to_string(),
        false => format!(" {sign} "),
    };
    code.chars().map(spaced).collect::<String>().split_whitespace().map(String::from).collect()
}

/// Every path of more than one word, with the braces of `use` multiplied out.
fn paths(tokens: &[String]) -> Vec<Vec<&str>> {
    let (mut found, mut path, mut open) = (Vec::new(), Vec::new(), Vec::<Vec<&str>>::new());
    for pair in tokens.windows(2) {
        match (&*pair[0], &*pair[1]) {
            (":", "{") => open.push(path.clone()),
            (":", _) => {}
            ("as", _) => path.clear(),
            ("}", _) => path = open.pop().and(open.last().cloned()).unwrap_or_default(),
            (word, ":") => path.push(word),
            (word, _) => {
                found.extend(
                    (!path.is_empty() && !"{,".contains(word))
                        .then(|| [&path, &[word][..]].concat()),
                );
                path = open.last().cloned().unwrap_or_default();
            }
        }
    }
    found
}

fn modules(folder: &Path, module: &Module, found: &mut BTreeMap<Module, String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_own =
            ["mod", "lib"].contains(&&*stem) || stem == "main" && !folder.join("lib.rs").exists();
        let child = [module.clone(), Vec::from_iter((!is_own).then_some(stem))].concat();
        if path.is_dir() && child != ["bin"] {
            modules(&path, &child, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.insert(child, std::fs::read_to_string(path).unwrap());
        }
    }
}

fn imports(own: &Module, files: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let tokens = tokens(&files[own]);
    let targets = paths(&tokens).into_iter().filter_map(|path| {
        let mut target = own.clone();
        for word in &path {
            match *word {
                "crate" => target.clear(),
                "super" => drop(target.pop()),
                "self" => {}
                name if files.contains_key(&[&target[..], &[name.into()]].concat()) => {
                    target.push(name.into());
                }
                _ => break,
            }
        }
        (target != *own).then_some(target)
    });
    targets.collect()
}

/// The imports that are part of a circle.
fn circular(files: &BTreeMap<Module, String>) -> Vec<String> {
    let graph: BTreeMap<_, _> = files.keys().map(|own| (own, imports(own, files))).collect();
    let reaches = |from, to| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(module) = next.pop() {
            next.extend(graph.get(module).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        seen.contains(to)
    };
    let edges = graph.iter().flat_map(|(from, all)| all.iter().map(move |to| (*from, to)));
    let name = |module: &Module| [&["crate".into()], &module[..]].concat().join("::");
    let circular = edges.filter(|(from, to)| reaches(*to, *from));
    circular.map(|(from, to)| format!("{} imports {}", name(from), name(to))).collect()
}

/// The folders below `folder` that hold the root of a crate.
fn crates(folder: &Path) -> Vec<PathBuf> {
    let is_root = ["lib.rs", "main.rs"].iter().any(|root| folder.join(root).exists());
    let children = std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
    let children = children.filter(|path| !path.ends_with("node_modules"));
    children.flat_map(|path| crates(&path)).chain(is_root.then(|| folder.into())).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folders = ["cli", "e2e", "gateway", "proto", "services"];
    let mut found = Vec::new();
    for root in folders.iter().flat_map(|folder| crates(&workspace.join(folder))) {
        let mut files = BTreeMap::new();
        modules(&root, &Module::new(), &mut files);
        let root = root.strip_prefix(workspace).unwrap().display();
        found.extend(circular(&files).into_iter().map(|import| format!("{root}: {import}")));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_child_that_takes_from_its_parent_is_a_circle_only_if_the_parent_uses_it() {
    for (parent, expected) in
        [("mod b; // b::f", 0), ("use self::{b::{f, g}, c};", 2), ("{ b::f(); }", 2)]
    {
        let files = [("a", parent), ("a b", "use super::{X, Y};")];
        let files =
            files.map(|(path, text)| (path.split(' ').map(String::from).collect(), text.into()));
        assert_eq!(circular(&files.into()).len(), expected, "{parent}");
    }
}
