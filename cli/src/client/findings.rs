//! `moorage audit`.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write, stdout};
use std::process::ExitCode;

use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;

use super::listing::{self};
use super::namespace::NamespaceArgs;
use super::output::{OutputArgs, warn_if_stale};
use super::report;
use super::source::SourceArgs;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with 0 for no findings, 1 for some, and 2 for an error.\n\nExamples:\n  moorage audit\n  moorage audit -f dump.json.gz"
)]
pub struct AuditArgs {
    #[command(flatten)]
    namespace: NamespaceArgs,

    /// List each finding, and not many of one cause as one
    #[arg(long, env = "MOORAGE_ALL")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    all: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn audit(args: AuditArgs) -> anyhow::Result<ExitCode> {
    let client = VolumeServiceClient::new(args.source.open_for_findings().await?.channel);
    let namespace = args.namespace.only().unwrap_or_default().to_owned();
    let mut parents = BTreeMap::new();
    let mut answer = listing::gather(async |page_token| {
        let request = api::ListFindingsRequest {
            namespace: namespace.clone(),
            page_size: 5000,
            page_token,
            ..Default::default()
        };
        let mut page = client.clone().list_findings(request).await?;
        parents.extend(page.get_mut().parents.drain(..).map(|it| (it.id.clone(), it)));
        Ok(page)
    })
    .await?;
    answer.parents = parents.into_values().collect();
    warn_if_stale(answer.stale.as_ref());
    let flags = args.source.flags();
    answer.findings.iter_mut().chain(&mut answer.parents).for_each(|it| flags.complete(it));

    let mut out = BufWriter::new(stdout());
    let printed = match args.output.output {
        format if format.is_data() => format.print(&mut out, &answer),
        _ => report::audit(&mut out, &namespace, &answer, args.all).map_err(Into::into),
    };
    let printed = printed.and_then(|()| Ok(out.flush()?));
    // A reader that has seen enough does not turn findings into none.
    if !printed.as_ref().is_err_and(super::output::is_closed_pipe) {
        printed?;
    }
    Ok(ExitCode::from(u8::from(!answer.findings.is_empty())))
}
