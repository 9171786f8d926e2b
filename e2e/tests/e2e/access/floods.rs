//! One caller's flood, and the others.

use anyhow::Result;
use http::header::{AUTHORIZATION, CONTENT_TYPE};

use super::LIST;
use super::rig::{Rig, bearer, user};

#[tokio::test]
async fn made_up_tokens_cost_few_reviews_and_lock_nobody_out() -> Result<()> {
    let rig = Rig::start().await?;
    rig.allow(&user("reader"), "moorage-read").await?;
    let proxy = rig.proxy().await?;
    let cache = rig.secured("volume-cache", &["--kubeconfig", proxy.kubeconfig()]).await?;
    let mut config = kube::Config::new(format!("https://{}", cache.address()).parse()?);
    config.root_cert = Some(vec![rig.authority.der()]);
    let client = kube::Client::try_from(config)?;

    let reflection = "grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    for (path, code, most_reviews) in
        [("made.Up/Path", "12", 0), (reflection, "8", 100), (LIST, "8", 100)]
    {
        proxy.take_requests();
        let mut refused = 0;
        for number in 0..300 {
            let request =
                http::Request::post(format!("/{path}")).header(CONTENT_TYPE, "application/grpc");
            let request = request.header(AUTHORIZATION, format!("Bearer {path}-{number}"));
            let answer = client.send(request.body(kube::client::Body::empty())?).await?;
            refused += usize::from(answer.headers()["grpc-status"] == code);
        }
        let requests = proxy.take_requests();
        let reviews = requests.iter().filter(|it| it.uri.path().ends_with("tokenreviews")).count();
        assert!(
            refused >= 250 && reviews <= most_reviews,
            "{path}: {refused} refused, {reviews} reviews"
        );
    }
    // It comes from the same address, and has not been seen before.
    rig.until(&cache, &bearer(&rig.token("reader").await?), (LIST, "{}"), "OK").await
}
