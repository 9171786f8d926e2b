//! Generates the slim Kubernetes structs, each able to decode protobuf and JSON.

use std::error::Error;

use protox::prost_reflect::prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=wire");
    let files =
        protox::compile(["objects.proto", "lifecycle.proto", "selectable.proto"], ["wire"])?;

    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), files.encode_to_vec())?;

    let mut config = prost_build::Config::new();
    config
        .btree_map(["."])
        .extern_path(".wire.Time", "Time")
        .extern_path(".wire.Quantity", "Quantity")
        .message_attribute(".", "#[derive(serde::Deserialize)] #[serde(default)]");
    for message in files.file.iter().flat_map(|file| &file.message_type) {
        for field in &message.field {
            let attribute = match field.name() {
                "inline" => "#[serde(flatten)]".to_owned(),
                name => format!(r#"#[serde(rename = "{name}", deserialize_with = "or_default")]"#),
            };
            config.field_attribute(format!(".wire.{}.{}", message.name(), field.name()), attribute);
        }
    }
    Ok(config.compile_fds(files)?)
}
