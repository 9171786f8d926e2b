//! The dumps in `stuck-cases/`, each a failure that people have met or a cluster that is in order.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use moorage_e2e::binary;
use moorage_e2e::objects::{items, text};
use serde_json::{Map, Value};

#[tokio::test]
async fn each_case_is_named_and_only_the_healthy_ones_pass_an_audit() -> Result<()> {
    let (binary, folder) =
        (binary::locate().await?, Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stuck-cases"));
    let cases: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json"))?)?;
    ensure!(cases.len() >= 17, "cases are missing");
    for (file, case) in cases {
        let run = |args: &[&str]| {
            Command::new(&binary).args(args).arg("-f").arg(folder.join(&file)).output()
        };
        let why: Vec<_> = ["why"].into_iter().chain(items(&case["why"]).iter().map(text)).collect();
        let (answer, audit) = (String::from_utf8(run(&why)?.stdout)?, run(&["audit"])?);
        for words in items(&case["must_mention"]) {
            ensure!(answer.contains(text(words)), "{file} does not mention {words}:\n{answer}");
        }
        let healthy = case["healthy"].as_bool().context("no verdict")?;
        let alarms = answer.contains("CRITICAL") || answer.contains("WARNING");
        ensure!(
            alarms != healthy && audit.status.code() == Some((!healthy).into()),
            "{file}:\n{answer}\n{audit:?}"
        );
    }
    Ok(())
}
