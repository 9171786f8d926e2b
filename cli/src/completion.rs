//! `moorage completion`.

use std::io::Write;

use clap::CommandFactory;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage completion bash > ~/.moorage.bash    # source it in ~/.bashrc\n  moorage completion fish | source"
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
