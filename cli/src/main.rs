//! The `moorage` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    moorage::main()
}
