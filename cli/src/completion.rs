//! `moorage completion`.

use std::io::Write;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage completion bash > ~/.moorage.bash    # source it in ~/.bashrc\n  moorage completion fish | source"
)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn print(args: &Args, mut command: clap::Command) -> anyhow::Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "moorage", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
