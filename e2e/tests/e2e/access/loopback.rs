//! Ports without TLS, and flags that would leave a port less closed than they look.

use anyhow::Result;
use http::Request;
use moorage_e2e::{Sandbox, http_send};

use super::rig::said;
use super::{ADD, has};
use crate::volume_cache::leads;

#[tokio::test]
async fn a_web_page_cannot_write_on_loopback_and_half_a_setup_does_not_start() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let all = sandbox.serve("all", &[]).await?;
    leads(&all).await?;
    // What a page can send without a preflight: a gRPC frame for the volume "v", as plain text.
    let post = async |path: &str, headers: &[(&str, &str)]| {
        let request = Request::post(format!("/{path}")).header("content-type", "text/plain");
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let response = http_send(all.socket_address(), request.body("\0\0\0\0\x03\n\x01v".into())?);
        anyhow::Ok(response.await?.status())
    };
    let rebound = [("host", "page.example:7470"), ("origin", "http://page.example:7470")];
    for path in [ADD, "moorage.nodehealth.v1.NodeHealthService/FenceNode", "extender/bind"] {
        for headers in [&rebound[..], &rebound[..1], &rebound[1..], &[("origin", "null")]] {
            assert_eq!(post(path, headers).await?, 403, "{path} {headers:?}");
        }
    }
    let misnamed = sandbox.grpcurl(&["-authority", "page.example", &all.address(), "list"]);
    has(&said(misnamed).await?, "PermissionDenied")?;
    assert_eq!(sandbox.list("VolumeDeclaration").await?.len(), 0);

    assert_eq!(post(ADD, &[]).await?, 200);
    assert_eq!(sandbox.list("VolumeDeclaration").await?.len(), 1);
    has(&all.log(), &format!(r#"write call="/{ADD}" user="system:anonymous""#))?;

    // --insecure answers to any name, and still to no page of another origin.
    let insecure = sandbox.serve("gateway", &["--insecure"]).await?;
    insecure.ready().await?;
    let list = |flags| said(sandbox.grpcurl(flags).args([&insecure.address(), "list"]));
    has(&list(&["-authority", "moorage.example"]).await?, "OK")?;
    has(&list(&["-H", "origin: http://page.example"]).await?, "PermissionDenied")?;

    let (listen, missing) = ("--listen=127.0.0.1:0", "--tls-cert=missing.crt");
    let cases: [(&[&str], &str); 6] = [
        (&[listen, missing], "--tls-key"),
        (&[listen, missing, "--tls-key=k"], "cannot use --tls-cert and --tls-key (missing.crt, k)"),
        (&[listen, missing, "--tls-key=k", "--insecure"], "pass only one of them"),
        (&[listen, "--client-ca=ca.crt"], "--tls-cert"),
        (&[listen, "--cluster-client-ca"], "has no effect without --tls-cert"),
        (&[listen, "--peer-token=token"], "--peer-ca"),
    ];
    for (flags, expected) in cases {
        let serve = sandbox.moorage(&["serve", "gateway", "--admin-listen=127.0.0.1:0"]);
        has(&said(serve.args(flags)).await?, expected)?;
    }
    Ok(())
}
