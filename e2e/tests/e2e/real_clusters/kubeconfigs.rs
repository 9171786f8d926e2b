//! The ways in which kubectl reaches a cluster.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use moorage_e2e::{Authority, Command, ProxyFault, Sandbox, Service, With, eventually, objects};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::issuer::{self, Issuer};
use super::{certificates, proxies};
use crate::access::has;
use crate::access::rig::{Rig, said, user};

const VERSION: &str = "client.authentication.k8s.io/v1";

/// The administrator's kubeconfig with `cluster` laid over it, and with another `user` if one is given.
fn kubeconfig(rig: &Rig, cluster: Value, user: Option<Value>) -> Result<String> {
    let mut config: Value = serde_json::from_str(&std::fs::read_to_string(rig.kubeconfig())?)?;
    let own = &mut config["clusters"][0]["cluster"];
    *own = own.take().with(cluster);
    if let Some(user) = user {
        config["users"][0]["user"] = user;
    }
    rig.write(&format!("config-{:x}", fastrand::u64(..)), &config.to_string())
}

fn nodes<'a>(rig: &'a Rig, kubeconfig: &str) -> Command<'a> {
    rig.moorage(&["nodes"]).env("KUBECONFIG", kubeconfig)
}

/// Fails unless `command` says `expected`, and keeps the password to itself.
async fn says(command: Command<'_>, expected: &str) -> Result<()> {
    let said = said(command).await?;
    ensure!(!said.contains("s3cret"), "{said}");
    has(&said, expected)
}

#[tokio::test]
async fn what_kubectl_reaches_moorage_does_and_an_error_names_the_cause_and_no_secret() -> Result<()>
{
    let (authority, (old_authority, old)) = (Authority::new()?, certificates::version_1("old")?);
    let folder = tempfile::tempdir()?;
    let trusted = folder.path().join("clients.crt");
    std::fs::write(&trusted, authority.pem() + &old_authority)?;
    let ((issuer, _running), issuer_ca) = (Issuer::start().await?, folder.path().join("idp.crt"));
    std::fs::write(&issuer_ca, issuer.authority.pem())?;
    let flags = [
        format!("--client-ca-file={}", trusted.display()),
        format!("--oidc-issuer-url={}", issuer.url),
        format!("--oidc-ca-file={}", issuer_ca.display()),
        format!("--oidc-client-id={}", issuer::CLIENT),
        "--oidc-signing-algs=ES256".into(),
        "--oidc-username-prefix=-".into(),
    ];
    let sandbox = flags.iter().fold(Sandbox::builder(), |it, flag| it.api_server_flag(flag));
    let rig = Rig::on(sandbox.start().await?).await?;
    rig.create(&objects::node("worker")).await?;
    for name in ["old", "renewed", issuer::USER, &user("robot")] {
        rig.allow(name, "cluster-admin").await?;
    }
    let files = json!({"client-certificate": rig.write("old.crt", &old.certificate)?, "client-key": rig.write("old.key", &old.key)?});
    let version_1 = kubeconfig(&rig, json!({}), Some(files))?;
    eventually("a v1 certificate works", || says(nodes(&rig, &version_1), "worker")).await?;

    through_proxies(&rig).await.context("proxies")?;
    with_flags(&rig, &version_1).await.context("flags")?;
    with_plugins(&rig, &authority).await.context("plugins")?;
    with_oidc(&rig, &issuer, &issuer_ca.to_string_lossy()).await.context("OIDC")
}

async fn with_oidc(rig: &Rig, issuer: &Issuer, authority: &str) -> Result<()> {
    let with_tokens = |seconds, refresh_token: &str| {
        let config = json!({
            "client-id": issuer::CLIENT,
            "idp-issuer-url": issuer.url,
            "idp-certificate-authority": authority,
            "id-token": issuer.id_token(seconds)?,
            "refresh-token": refresh_token,
        });
        let user = json!({"auth-provider": {"name": "oidc", "config": config}});
        kubeconfig(rig, json!({}), Some(user))
    };
    let first = issuer.refresh_token();
    let (fresh, expired) = (with_tokens(3600, &first)?, with_tokens(-60, &first)?);
    eventually("the API server knows the issuer", || says(nodes(rig, &fresh), "worker")).await?;
    assert_eq!(issuer.refresh_token(), first);

    says(nodes(rig, &expired), "worker").await?;
    assert!(issuer.refresh_token() != first);
    has(&std::fs::read_to_string(&expired)?, &issuer.refresh_token())?;
    let kubectl = rig.kubectl(&["get", "nodes", "--kubeconfig", &expired]);
    has(&kubectl.stdout().await?, "worker")?;
    says(nodes(rig, &with_tokens(-60, &first)?), "the issuer answered 400").await?;

    // In YAML, and with no ID token yet. kubectl finds the saved one, and so renews nothing.
    let without_id_token = || {
        let text = std::fs::read_to_string(with_tokens(0, &issuer.refresh_token())?)?;
        let mut config: Value = serde_json::from_str(&text)?;
        let settings = config["users"][0]["user"]["auth-provider"]["config"].as_object_mut();
        settings.context("no settings")?.remove("id-token");
        anyhow::Ok(serde_saphyr::to_string(&config)?)
    };
    let bare = rig.write("bare", &without_id_token()?)?;
    says(nodes(rig, &bare), "worker").await?;
    let rotated = issuer.refresh_token();
    has(&std::fs::read_to_string(&bare)?, &rotated)?;
    has(&rig.kubectl(&["get", "nodes", "--kubeconfig", &bare]).stdout().await?, "worker")?;
    assert_eq!(issuer.refresh_token(), rotated);

    let piped = nodes(rig, "/dev/stdin").stdin(without_id_token()?).run().await?;
    has(&piped.stdout, "worker").context(piped.stderr.clone())?;
    has(&piped.stderr, "warning: cannot save the new OIDC tokens")
}

async fn through_proxies(rig: &Rig) -> Result<()> {
    let ((proxy, _running), closed) = (proxies::start(rig).await?, rig.free_address()?);
    let behind = json!({"server": format!("https://{}:6443", proxies::SERVER), "tls-server-name": "localhost"});
    let plain = kubeconfig(rig, behind.clone(), None)?;
    for scheme in ["http", "https", "socks5"] {
        let url = format!("{scheme}://{}@{proxy}", proxies::LOGIN);
        says(nodes(rig, &plain).env("HTTPS_PROXY", &url), "worker").await?;
        let named = kubeconfig(rig, behind.clone().with(json!({"proxy-url": url})), None)?;
        says(nodes(rig, &named).env("NO_PROXY", "*"), "worker").await?;
        let down = format!("{scheme}://ann:s3cret@{closed}");
        let refused =
            format!("proxy {scheme}://{closed} failed: tcp connect error: Connection refused");
        says(nodes(rig, &plain).env("https_proxy", &down), &refused).await?;
        says(nodes(rig, &rig.kubeconfig()).env("HTTPS_PROXY", down), "worker").await?;
    }
    says(
        nodes(rig, &plain).env("HTTPS_PROXY", format!("ann:s3cret@{proxy}")),
        "authorization required",
    )
    .await?;

    let unescaped = format!("http://ann:s3cret@@{proxy}");
    says(nodes(rig, &plain).env("HTTPS_PROXY", &unescaped), "worker").await?;
    let unparsable = format!("http://ann:s3cret ^|@{closed}");
    says(nodes(rig, &rig.kubeconfig()).env("HTTPS_PROXY", unparsable), "worker").await?;
    let forbidden = kubeconfig(rig, json!({"proxy-url": unescaped}), None)?;
    says(nodes(rig, &forbidden), "it refused to connect to 127.0.0.1").await?;
    let no_scheme = kubeconfig(rig, json!({"server": rig.api_server_address()}), None)?;
    says(nodes(rig, &no_scheme), "server must begin with https://").await?;

    let busy = rig.proxy().await?;
    busy.take_requests();
    busy.cause(ProxyFault::Throttle);
    let heal = async {
        eventually("a request is refused", || async {
            busy.take_requests().pop().context("none came")
        })
        .await?;
        busy.heal();
        Ok(())
    };
    tokio::try_join!(says(nodes(rig, busy.kubeconfig()), "worker"), heal)?;
    busy.cause(ProxyFault::Throttle);
    eventually("a pause that is too long is not begun", || {
        says(nodes(rig, busy.kubeconfig()).arg("--request-timeout=1"), "HTTP 429")
    })
    .await?;
    busy.cause(ProxyFault::Stall);
    let late = said(nodes(rig, busy.kubeconfig()).arg("--request-timeout=1")).await?;
    ensure!(late.contains("in time") || late.contains("timed out"), "{late}");
    Ok(())
}

async fn with_flags(rig: &Rig, version_1: &str) -> Result<()> {
    let admin = rig.kubeconfig();
    says(nodes(rig, &admin).arg("--as=nobody"), r#"User "nobody" cannot"#).await?;
    says(nodes(rig, &admin).args(["--as=nobody", "--as-group=system:masters"]), "worker").await?;
    let broken = rig.write("broken", "users:\n- user: {token: s3cret\n")?;
    says(nodes(rig, &broken), "the kubeconfig is not valid at line").await?;

    let token = rig.write("token", &format!("\u{feff}{}\r\n", rig.token("robot").await?))?;
    let unknown = kubeconfig(rig, json!({}), Some(json!({"token": "kubeconfig-u-1:s3cret"})))?;
    says(nodes(rig, &unknown).args(["--token-file", &token]), "worker").await?;
    let listen = format!("--listen=[::]:{}", rig.free_address()?.port());
    let cache = rig.secured("volume-cache", &[&listen, "--max-connections=9"]).await?;
    let server = format!("--server=localhost:{}", cache.socket_address().port());
    let secured = |kubeconfig| nodes(rig, kubeconfig).args([&server, "--server-ca", &rig.ca]);
    says(secured(&unknown), "--token-file").await?;
    says(secured(version_1), "X.509 v1").await?;
    says(secured("/none").args(["--token-file", &token]), "worker").await?;
    says(nodes(rig, &admin).args([&server, "--token-file", &token]), "only over TLS").await?;
    says(secured(&admin).arg("--as=nobody"), "--as works on the cluster itself").await?;
    over_both_families_until_full(rig, &cache, &token).await?;
    cache.pause()?;
    let late = said(secured(&admin).arg("--request-timeout=1s")).await?;
    ensure!(late.contains("timed out") || late.contains("deadline"), "{late}");
    ensure!(!late.contains("TLS"), "{late}");
    cache.kill().await.map(drop)
}

/// `cache` listens on `[::]`, and takes nine connections.
async fn over_both_families_until_full(rig: &Rig, cache: &Service, token: &str) -> Result<()> {
    let port = cache.socket_address().port();
    let at = |host: &str| {
        let flags = ["--server", &format!("{host}:{port}"), "--server-ca", &rig.ca];
        nodes(rig, "/none").args(flags).args(["--token-file", token])
    };
    says(at("127.0.0.1"), "worker").await?;
    says(at("[::1]"), "worker").await?;
    eventually("a full server is not taken for one without TLS", || async {
        let _held = try_join_all((0..20).map(|_| TcpStream::connect(("::1", port)))).await?;
        says(at("[::1]"), "the server closed the connection; it may be at its limit").await
    })
    .await?;
    let log = cache.log();
    let lines = log.matches("too many connections are open").count();
    ensure!((1..10).contains(&lines), "{log}");
    has(&log, "from=::1")
}

async fn with_plugins(rig: &Rig, authority: &Authority) -> Result<()> {
    let gives = |status: Value| {
        rig.write(
            "credential",
            &json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}).to_string(),
        )
    };
    let plugin = |script: &str| {
        let exec = json!({"apiVersion": VERSION, "command": "/bin/sh", "args": ["-c", script], "interactiveMode": "Never"});
        kubeconfig(rig, json!({}), Some(json!({"exec": exec})))
    };
    says(nodes(rig, &plugin("echo s3cret; exit 3")?), "plugin /bin/sh failed").await?;
    says(nodes(rig, &plugin("echo s3cret")?), "printed no ExecCredential").await?;

    let token = json!({"token": rig.token("robot").await?});
    gives(token.clone())?;
    let counting = plugin(r#"echo >> "$HOME/runs"; cat "$HOME/credential""#)?;
    says(rig.moorage(&["why", "node/worker"]).env("KUBECONFIG", &counting), "OK").await?;
    assert_eq!(std::fs::read_to_string(rig.folder().join("runs"))?, "\n");

    let expired = |name| {
        let issued = authority.issue(name)?;
        let ends = "2020-01-01T00:00:00Z";
        anyhow::Ok(
            json!({"clientCertificateData": issued.certificate, "clientKeyData": issued.key, "expirationTimestamp": ends}),
        )
    };
    for (old, complaint, new) in [
        (expired("first")?, r#"User "first" cannot"#, expired("renewed")?),
        (json!({"token": "revoked"}), "does not accept our credentials", token),
    ] {
        gives(old)?;
        let cache = rig.serve("volume-cache", &["--kubeconfig", &counting]).await?;
        eventually(complaint, || async { has(&cache.admin("/readyz").await?.1, complaint) })
            .await?;
        gives(new)?;
        cache.ready().await?;
        cache.kill().await?;
    }
    Ok(())
}
