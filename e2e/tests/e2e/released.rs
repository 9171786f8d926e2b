//! What each release stored, opened by this one.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::items;
use moorage_e2e::{Sandbox, eventually};
use serde_json::Value;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../released");

/// Checks that `now` says all that `then` said. It may say more.
fn includes(now: &Value, then: &Value) -> Result<()> {
    match then {
        Value::Object(fields) => fields
            .iter()
            .try_for_each(|(name, then)| includes(&now[name], then).with_context(|| name.clone())),
        Value::Array(elements) if elements.len() == items(now).len() => {
            items(now).iter().zip(elements).try_for_each(|(now, then)| includes(now, then))
        }
        _ => {
            ensure!(now == then, "it was {then}, and is {now}");
            Ok(())
        }
    }
}

async fn opens(release: &Path) -> Result<()> {
    let read =
        |file| anyhow::Ok(serde_json::from_slice::<Value>(&std::fs::read(release.join(file))?)?);
    let (resources, answers) = (read("resources.json")?, read("answers.json")?);
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    for resource in items(&resources["items"]) {
        includes(&sandbox.create(resource).await?, resource)?;
    }

    let moorage = sandbox.serve("all", &["--failure-retention=100years"]).await?;
    let answers = answers.as_object().filter(|calls| !calls.is_empty()).context("no answers")?;
    for (call, then) in answers {
        eventually(call, || async {
            let now = sandbox.grpcurl(&[&moorage.address(), call]).stdout().await?;
            includes(&serde_json::from_str(&now)?, then).context(now)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_custom_resources_of_every_release_are_kept_whole_and_understood() -> Result<()> {
    let releases: Vec<_> = std::fs::read_dir(RELEASES)?.collect::<Result<_, _>>()?;
    assert!(!releases.is_empty());
    for release in releases {
        opens(&release.path()).await.with_context(|| release.path().display().to_string())?;
    }
    Ok(())
}
