//! kubectl's habits that clap does not have: flags before the verb, the last of a repeated flag
//! counting, and `-n` on commands to which namespaces mean nothing.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command};

/// Parses `args`, of which the first is the program.
pub fn parse(command: Command, args: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
    let mut command = command.mut_subcommands(like_kubectl);
    let args = verb_first(&command, args);
    command.try_get_matches_from_mut(args)
}

fn like_kubectl(command: Command) -> Command {
    let has = |id: &str| command.get_arguments().any(|arg| arg.get_id() == id);
    if !has("server") {
        return command;
    }
    let has_namespace = command.get_arguments().any(|arg| arg.get_short() == Some('n'));
    let ignored = Arg::new("namespace").short('n').long("namespace").hide(true).global(true);
    command.args_override_self(true).args((!has_namespace).then_some(ignored))
}

/// Moves the flags that come before the verb to just after it.
fn verb_first(root: &Command, mut args: Vec<OsString>) -> Vec<OsString> {
    let word = |index: usize| args.get(index).and_then(|arg| arg.to_str());
    let mut verb = 1;
    while let Some(length) = word(verb).and_then(|word| flag_length(root, word)) {
        verb += length;
    }
    let (mut command, mut end) = (root, verb);
    while let Some(inner) = word(end).and_then(|word| command.find_subcommand(word)) {
        (command, end) = (inner, end + 1);
    }
    if end > verb {
        args[1..end].rotate_left(verb - 1);
    }
    args
}

/// How many words the flag `word` takes, itself included, if any command has it.
fn flag_length(root: &Command, word: &str) -> Option<usize> {
    let mut flags = root.get_subcommands().flat_map(Command::get_arguments);
    let (flag, has_value) = match word.strip_prefix("--") {
        Some(long) => {
            let name = long.split('=').next();
            (flags.find(|flag| flag.get_long() == name)?, long.contains('='))
        }
        None => {
            let short = word.strip_prefix('-')?.chars().next()?;
            (flags.find(|flag| flag.get_short() == Some(short))?, word.len() > 2)
        }
    };
    Some(if flag.get_action().takes_values() && !has_value { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn flags_before_the_verb_go_after_it() {
        for (typed, meant) in [
            ("m -n shop why pod/db", "m why -n shop pod/db"),
            ("m -n audit --context=why audit", "m audit -n audit --context=why"),
            ("m -A -ojson --no-headers volumes", "m volumes -A -ojson --no-headers"),
            ("m --server s:1 disks rules -o yaml", "m disks rules --server s:1 -o yaml"),
            ("m --kubeconfig k serve all", "m serve all --kubeconfig k"),
            ("m --help why", "m --help why"),
            ("m -n shop", "m -n shop"),
            ("m -n", "m -n"),
        ] {
            assert_eq!(verb_first(&Cli::command(), words(typed)), words(meant), "{typed}");
        }
    }

    #[test]
    fn the_last_namespace_counts_and_any_client_command_takes_one() {
        for line in ["m -n a why pod/db -n b", "m -n b nodes", "m -n b disks rules"] {
            let matches = parse(Cli::command(), words(line)).unwrap();
            let namespace = matches.subcommand().unwrap().1.get_one::<String>("namespace");
            assert_eq!(namespace.unwrap(), "b", "{line}");
        }
    }
}
