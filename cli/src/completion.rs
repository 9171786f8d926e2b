//! `moorage completion`.

use std::io::Write;

use clap::CommandFactory;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage completion bash > ~/.local/share/bash-completion/completions/moorage\n  moorage completion fish > ~/.config/fish/completions/moorage.fish"
)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn print(args: &Args) -> anyhow::Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "moorage", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
