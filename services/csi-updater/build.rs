//! Generates the clients for the two calls that the agent makes to plugins.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=plugin-api");
    let files = protox::compile(["csi.proto", "registration.proto"], ["plugin-api"])?;
    Ok(tonic_prost_build::configure().build_server(false).compile_fds(files)?)
}
