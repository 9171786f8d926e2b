//! `kubectl-moorage`, which makes `kubectl moorage` work. It becomes the `moorage` beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let program = match std::env::current_exe().and_then(std::fs::canonicalize) {
        Ok(own) => own.with_file_name("moorage"),
        Err(_) => "moorage".into(),
    };
    let error =
        Command::new(&program).arg0("kubectl moorage").args(std::env::args_os().skip(1)).exec();
    anstream::eprintln!(
        "error: cannot run {}: {error}; keep both programs in one folder",
        program.display()
    );
    ExitCode::from(2)
}
