//! A client that moves between replicas.

use std::time::Duration;

use EventType::{Added, Deleted, Synced};
use anyhow::Result;
use moorage_e2e::{ProxyFault, Sandbox, eventually, objects};
use moorage_proto::gateway::v1::{ListRequest, WatchRequest};
use moorage_proto::meta::v1::EventType;
use tonic::Code;

use super::{Client, Subscriber, all, gateway, list};

const KIND: &str = "CSIDriver";

fn resuming(revision: &str) -> WatchRequest {
    WatchRequest { resume_from: revision.into(), ..all(KIND) }
}

fn at_least(revision: &str) -> ListRequest {
    ListRequest { min_revision: revision.into(), ..list(KIND) }
}

pub async fn a_client_resumes_elsewhere_and_never_goes_back(
    sandbox: &Sandbox,
    first: &Client,
) -> Result<()> {
    let mut subscriber = Subscriber::open(first, all(KIND)).await?;
    // The replicas then have one state under two versions.
    sandbox.raise_revision(0).await?;
    let proxy = sandbox.proxy().await?;
    let (_, mut second) = gateway(sandbox, &["--kubeconfig", proxy.kubeconfig()]).await?;
    let mut held = Subscriber::open(&second, all(KIND)).await?;
    assert_ne!(held.revision, subscriber.revision);
    assert!(Subscriber::open(first, resuming(&held.revision)).await?.snapshot.is_empty());

    sandbox.create(&objects::csi_driver("brief")).await?;
    sandbox.create(&objects::csi_driver("stays")).await?;
    sandbox.delete(KIND, "brief").await?;
    let added = subscriber.expect(Added, "brief").await?;
    let missed =
        [subscriber.expect(Added, "stays").await?, subscriber.expect(Deleted, "brief").await?];
    while held.next().await?.revision != missed[1].revision {}
    let mut resumed = Subscriber::start(&second, resuming(&added.revision)).await?;
    assert_eq!([resumed.next().await?, resumed.next().await?], missed);
    assert_eq!(resumed.expect(Synced, "").await?.revision, missed[1].revision);

    proxy.cause(ProxyFault::Stall);
    sandbox.create(&objects::csi_driver("unseen")).await?;
    let latest = subscriber.expect(Added, "unseen").await?.revision;
    let page = ListRequest { page_size: 1, ..list(KIND) };
    let page_token = first.clone().list(page).await?.into_inner().next_page_token;
    for request in [at_least(&latest), ListRequest { page_token, ..list(KIND) }] {
        let mut request = tonic::Request::new(request);
        request.set_timeout(Duration::from_secs(2));
        let lags = second.list(request).await.expect_err("a refusal");
        assert_eq!(lags.code(), Code::Unavailable, "{lags}");
        assert!(lags.message().contains("has not caught up"), "{lags}");
    }
    proxy.heal();
    // No event of this kind will ever have this version.
    let bare = sandbox.raise_revision(0).await?.to_string();
    let caught_up = eventually("the replica catches up", || async {
        Ok(second.clone().list(at_least(&bare)).await?.into_inner())
    });
    assert!(caught_up.await?.resources.iter().any(|it| it.name == "unseen"));

    for (request, code, words) in [
        (resuming("1-0123456789abcdef"), Code::OutOfRange, "ask for a snapshot"),
        (resuming("1"), Code::OutOfRange, "a bare resourceVersion"),
        (resuming("999999999-0"), Code::OutOfRange, "the cluster itself is behind"),
        (resuming("soon"), Code::InvalidArgument, "resume_from \"soon\" is neither"),
    ] {
        let refused = second.watch(request).await.expect_err("a refusal");
        assert!(refused.code() == code && refused.message().contains(words), "{refused}");
    }
    Ok(())
}
