//! `moorage audit`.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;

use super::listing::{self};
use super::names::Names;
use super::namespace::NamespaceArgs;
use super::output::{Format, OutputArgs, object_name, print_names, warn_if_stale};
use super::source::{Need, SourceArgs};
use super::{history, report};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with 0 for no findings, 1 for some, and 2 for an error. Findings that have\ncleared, and those that the annotation moorage.io/ignore accepts, do not count.\n\nExamples:\n  moorage audit\n  moorage audit --severity critical\n  moorage audit --since 12h --server 127.0.0.1:7470\n  moorage audit -f dump.json.gz"
)]
pub struct AuditArgs {
    #[command(flatten)]
    namespace: NamespaceArgs,

    /// List each finding, and not many of one cause as one
    #[arg(long, env = "MOORAGE_ALL")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    all: bool,

    /// Show, and fail for, only findings that are at least this severe
    #[arg(long, env = "MOORAGE_SEVERITY", default_value = "warning", ignore_case = true)]
    severity: Severity,

    /// Also show the findings that have cleared within this time, such as 12h
    #[arg(long, env = "MOORAGE_SINCE", value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,

    /// Also show the findings that moorage.io/ignore accepts
    #[arg(long, env = "MOORAGE_SHOW_IGNORED")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    show_ignored: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Severity {
    Warning,
    Critical,
}

pub async fn audit(args: AuditArgs) -> anyhow::Result<ExitCode> {
    let namespace = args.namespace.only().unwrap_or_default().to_owned();
    let fallback = match args.namespace.only() {
        None if !args.namespace.is_all() => Some(args.source.namespace().await),
        only => only.map(Into::into),
    };
    let need = Need::Findings { namespace: fallback.as_deref(), is_about: !namespace.is_empty() };
    let source = args.source.open_for(need).await?;
    let client = VolumeServiceClient::new(source.channel.clone());
    let severity = match args.severity {
        Severity::Warning => api::Severity::Unspecified,
        Severity::Critical => api::Severity::Critical,
    };
    let request = api::ListFindingsRequest {
        namespace: namespace.clone(),
        severity: severity.into(),
        include_ignored: args.show_ignored,
        page_size: 5000,
        ..Default::default()
    };
    let mut parents = BTreeMap::new();
    let mut answer = listing::gather(async |page_token| {
        let request = api::ListFindingsRequest { page_token, ..request.clone() };
        let mut page = client.clone().list_findings(request).await?;
        parents.extend(page.get_mut().parents.drain(..).map(|it| (it.id.clone(), it)));
        Ok(page)
    })
    .await?;
    super::old_server::complete_audit(&mut answer, severity);
    answer.parents = parents.into_values().collect();
    warn_if_stale(answer.stale.as_ref());
    let flags = args.source.flags();
    answer.findings.iter_mut().chain(&mut answer.parents).for_each(|it| flags.complete(it));

    let format = args.output.output;
    let is_text = matches!(format, Format::Table | Format::Wide);
    if let Some(within) = args.since {
        // What has cleared fails nothing, so an accepted finding is shown too, and marked.
        let grouped = is_text && !args.all;
        let request = api::ListFindingsRequest { grouped, include_ignored: true, ..request };
        answer.history = history::fetch(client, request, within).await?;
        if answer.history.is_none() && !is_text {
            eprintln!("warning: {}", history::NO_MEMORY);
        }
    }

    // A namespace that is gone may still have a history.
    if answer.namespace_unseen && answer.history.as_ref().is_none_or(|it| it.cleared_count == 0) {
        Names { namespace: &namespace, ..Default::default() }.check(&source.channel).await?;
    }

    let mut out = BufWriter::new(stdout());
    let printed = match format {
        format if format.is_data() => format.print(&mut out, &answer),
        Format::Name => {
            report::gaps(&mut std::io::stderr(), &answer.gaps).ok();
            let subjects = answer.findings.iter().filter_map(|it| it.subject.as_ref());
            print_names(&mut out, subjects.map(|it| object_name(it, &namespace)))
                .map_err(Into::into)
        }
        _ => report::audit(&mut out, &namespace, &answer, args.all)
            .and_then(|()| {
                let (history, now) = (answer.history.as_ref(), report::time(answer.time));
                args.since.map_or(Ok(()), |within| history::audit(&mut out, history, within, now))
            })
            .map_err(Into::into),
    };
    super::output::unless_closed_pipe(printed.and_then(|()| Ok(out.flush()?)))?;
    Ok(ExitCode::from(u8::from(answer.findings.iter().any(|finding| !finding.ignored))))
}
