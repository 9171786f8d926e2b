//! `docs/commands.md`, and what must hold for every command and flag.

use std::fs;

use clap::{Arg, Command, CommandFactory, Parser};
use expect_test::expect_file;

use super::{NOTICE, cell};
use crate::Cli;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

const PREFACE: &str = "\
Each flag has a variable: `--lease-namespace` is `MOORAGE_LEASE_NAMESPACE`. That includes
`--powered-off`, `--cut-power` and `--yes`, so never leave those set. `moorage COMMAND --help` has examples.
";

/// Every command, with the words that lead to it.
fn commands() -> Vec<(String, Command)> {
    fn walk(command: &Command, found: &mut Vec<(String, Command)>) {
        found.push((command.get_bin_name().unwrap_or("moorage").into(), command.clone()));
        let children = command.get_subcommands().filter(|child| child.get_name() != "help");
        children.for_each(|child| walk(child, found));
    }
    let (mut root, mut found) = (Cli::command(), Vec::new());
    root.build();
    walk(&root, &mut found);
    found
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !matches!(arg.get_long(), Some("help" | "version")))
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let mut help = cell(&arg.get_help().unwrap().to_string());
    if arg.get_action().takes_values() {
        let values: Vec<_> =
            arg.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
        if !values.is_empty() {
            help += &format!(": {}", values.join(", "));
        }
        if let Some(default) = arg.get_default_values().first() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    format!("| `{short}{arg}` | {help} |\n")
}

#[test]
fn the_manual_lists_every_command_and_flag() {
    let mut page = format!("# Commands and flags\n\n{NOTICE}\n\n{PREFACE}");
    page += "\n| Command | What it does |\n| --- | --- |\n";
    // Each row once, with the commands that have it.
    let mut rows: Vec<(String, Vec<String>)> = Vec::new();
    for (words, command) in commands().into_iter().skip(1) {
        let name = format!("`{}`", words.trim_start_matches("moorage "));
        page += &format!("| {name} | {} |\n", command.get_about().unwrap());
        for row in arguments(&command).map(row) {
            match rows.iter_mut().find(|(known, _)| *known == row) {
                Some((_, owners)) => owners.push(name.clone()),
                None => rows.push((row, vec![name.clone()])),
            }
        }
    }
    let mut shared = String::from("\n## Of several commands\n");
    while let Some((_, owners)) = rows.first().cloned() {
        let table: String =
            rows.extract_if(.., |(_, own)| *own == owners).map(|(row, _)| row).collect();
        let table = format!("| Argument | Meaning |\n| --- | --- |\n{table}");
        match &owners[..] {
            [owner] => page += &format!("\n## {owner}\n\n{table}"),
            _ => shared += &format!("\nOf {}:\n\n{table}", owners.join(", ")),
        }
    }
    page += &shared;
    expect_file![format!("{ROOT}/docs/commands.md")].assert_eq(&page);
}

#[test]
fn every_flag_has_a_variable_of_its_own_name() {
    for (words, command) in commands() {
        for flag in arguments(&command).filter(|flag| !flag.is_positional()) {
            let long = flag.get_long().unwrap();
            let variable = format!("MOORAGE_{}", long.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(variable.as_ref()), "{words} --{long}");
        }
    }
}

#[test]
fn every_command_has_examples_of_itself_that_parse() {
    for (words, command) in commands() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        // clap would wrap a longer line, and the example could then not be pasted.
        assert!(help.lines().all(|line| line.len() <= 80), "{words} has a long line:\n{help}");
        let help = help.replace("\\\n", "");
        let pieces = help.split(['\n', '|', '>']).map(str::trim);
        let examples: Vec<_> = pieces.filter(|piece| piece.starts_with(&words)).collect();
        assert!(!examples.is_empty(), "{words} has no example");
        for example in examples {
            let parsed = Cli::try_parse_from(shlex::split(example).unwrap());
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }
}

#[test]
fn every_released_command_and_flag_is_still_there() {
    let mut current = String::new();
    for (words, command) in commands() {
        current += &format!("{words}\n");
        for arg in arguments(&command) {
            let long = arg.get_long().map(|long| format!("--{long}"));
            for flag in long.into_iter().chain(arg.get_short().map(|short| format!("-{short}"))) {
                current += &format!("{words} {flag}\n");
            }
        }
    }
    if let Some(file) = std::env::var_os("RELEASED_FLAGS") {
        fs::write(file, &current).unwrap();
    }
    for release in fs::read_dir(format!("{ROOT}/released")).unwrap() {
        for line in fs::read_to_string(release.unwrap().path().join("flags.txt")).unwrap().lines() {
            assert!(current.lines().any(|own| own == line), "`{line}` was released");
        }
    }
}
