//! A cluster with Moorage's roles, an authority for its certificates, and ways to call it.

use std::ops::Deref;

use anyhow::Result;
use moorage_e2e::{Authority, Command, Sandbox, Service, eventually, objects};
use serde_json::{Value, json};

use super::has;

const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Rig {
    sandbox: Sandbox,
    pub authority: Authority,
    /// The path of the authority's certificate.
    pub ca: String,
}

/// The user name of a ServiceAccount in `default`.
pub fn user(account: &str) -> String {
    format!("system:serviceaccount:default:{account}")
}

/// grpcurl's flags for calling with `token`.
pub fn bearer(token: &str) -> Vec<String> {
    vec!["-H".into(), format!("authorization: Bearer {token}")]
}

impl Rig {
    pub async fn start() -> Result<Self> {
        Self::on(Sandbox::start().await?).await
    }

    pub async fn on(sandbox: Sandbox) -> Result<Self> {
        sandbox.install_crds().await?;
        let roles = sandbox.moorage(&["roles"]).stdout().await?;
        sandbox.create_all(serde_saphyr::from_multiple(&roles)?).await?;
        let mut rig = Self { sandbox, authority: Authority::new()?, ca: String::new() };
        rig.ca = rig.write("moorage-ca.crt", &rig.authority.pem())?;
        Ok(rig)
    }

    /// Puts a file in place in one step, as kubelet does, and returns its path.
    pub fn write(&self, name: &str, text: &str) -> Result<String> {
        let (draft, path) = (self.folder().join("draft"), self.folder().join(name));
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        std::fs::write(&draft, text)?;
        std::fs::rename(draft, &path)?;
        Ok(path.display().to_string())
    }

    /// The paths of a new certificate and key for `name`.
    pub fn certify(&self, authority: &Authority, name: &str) -> Result<[String; 2]> {
        let identity = authority.issue(name)?;
        Ok([
            self.write(&format!("{name}.crt"), &identity.certificate)?,
            self.write(&format!("{name}.key"), &identity.key)?,
        ])
    }

    /// grpcurl's flags for calling with a new certificate for `name`.
    pub fn certified(&self, authority: &Authority, name: &str) -> Result<Vec<String>> {
        let [certificate, key] = self.certify(authority, name)?;
        Ok(vec!["-cert".into(), certificate, "-key".into(), key])
    }

    /// Binds the ClusterRole `role` to `user`, under the name `USER:ROLE`.
    pub async fn allow(&self, user: &str, role: &str) -> Result<()> {
        let fields = json!({
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        });
        let (version, name) = (format!("{RBAC}/v1"), format!("{user}:{role}"));
        self.apply(&objects::object(&version, "ClusterRoleBinding", &name, fields)).await.map(drop)
    }

    pub async fn revoke(&self, user: &str, role: &str) -> Result<()> {
        self.delete("ClusterRoleBinding", &format!("{user}:{role}")).await
    }

    /// A token of `account` for `audience`, with more flags of `kubectl create token`.
    pub async fn token_for(&self, account: &str, audience: &str, flags: &[&str]) -> Result<String> {
        self.apply(&objects::object("v1", "ServiceAccount", account, json!({}))).await?;
        let create = self.kubectl(&["create", "token", account, "--audience", audience]);
        Ok(create.args(flags).stdout().await?.trim().to_owned())
    }

    /// Starts `part` with TLS, and with answers kept for only a second.
    pub async fn secured(&self, part: &str, args: &[&str]) -> Result<Service> {
        let [certificate, key] = self.certify(&self.authority, part)?;
        let tls = ["--tls-cert", &certificate, "--tls-key", &key, "--review-ttl", "1s"];
        let service = self.serve(part, &[&tls, args].concat()).await?;
        service.ready().await?;
        Ok(service)
    }

    /// Starts a gateway to `peers`, as an account that may only review and relay.
    pub async fn gateway(&self, peers: &[(&str, &Service)], args: &[&str]) -> Result<Service> {
        for role in ["system:auth-delegator", "moorage-relay"] {
            self.allow(&user("gateway"), role).await?;
        }
        let kubeconfig = self.kubeconfig_for_service_account("gateway").await?;
        let mut flags =
            vec![format!("--kubeconfig={kubeconfig}"), format!("--peer-ca={}", self.ca)];
        flags.push(format!("--peer-token={}", self.folder().join("tokens").display()));
        for (part, service) in peers {
            let token = self.token_for("gateway", &format!("moorage-{part}"), &[]).await?;
            self.write(&format!("tokens/{part}"), &token)?;
            flags.push(format!("--{part}=localhost:{}", service.socket_address().port()));
        }
        let flags: Vec<_> = flags.iter().map(String::as_str).chain(args.iter().copied()).collect();
        self.secured("gateway", &flags).await
    }

    /// grpcurl over TLS. It reads the API from a file, so that reflection needs no permissions.
    pub fn dial(
        &self,
        service: &Service,
        caller: &[String],
        call: &str,
        data: &str,
    ) -> Result<Command<'_>> {
        let descriptors = self.folder().join("api.protoset");
        if !descriptors.exists() {
            std::fs::write(&descriptors, moorage_proto::catalog::DESCRIPTORS)?;
        }
        let grpcurl = self.grpcurl_tls(caller).arg("-protoset").arg(descriptors);
        Ok(grpcurl.args(["-d", data, &service.address(), call]))
    }

    pub fn grpcurl_tls(&self, caller: &[String]) -> Command<'_> {
        self.command(self.tools().path("grpcurl")).args(["-cacert", &self.ca]).args(caller)
    }

    /// `OK` and the answer, or else grpcurl's complaint.
    pub async fn call(
        &self,
        service: &Service,
        caller: &[String],
        call: &str,
        data: &str,
    ) -> Result<String> {
        said(self.dial(service, caller, call, data)?).await
    }

    /// `OK` and the answer to a POST over TLS, or else the HTTP status and the complaint.
    pub async fn post(
        &self,
        service: &Service,
        token: Option<&str>,
        path: &str,
        body: &Value,
    ) -> Result<String> {
        self.send(service, token, http::Request::post(path), body).await
    }

    /// Like [`post`](Self::post), with any method and headers.
    pub async fn send(
        &self,
        service: &Service,
        token: Option<&str>,
        request: http::request::Builder,
        body: &Value,
    ) -> Result<String> {
        let mut config = kube::Config::new(format!("https://{}", service.address()).parse()?);
        config.root_cert = Some(vec![self.authority.der()]);
        config.auth_info.token = token.map(Into::into);
        config.default_retry = false;
        let request = request.body(body.to_string().into_bytes().into())?;
        let response = kube::Client::try_from(config)?.send(request).await?;
        let status = response.status();
        let text = String::from_utf8(response.into_body().collect_bytes().await?.into())?;
        Ok(format!("{} {text}", if status == 200 { "OK" } else { status.as_str() }))
    }

    /// Repeats a call until what comes of it contains `expected`.
    pub async fn until(
        &self,
        service: &Service,
        caller: &[String],
        (call, data): (&str, &str),
        expected: &str,
    ) -> Result<()> {
        eventually(call, || async { has(&self.call(service, caller, call, data).await?, expected) })
            .await
    }
}

/// `OK` and the output of a command that succeeds, or else its complaint.
pub async fn said(command: Command<'_>) -> Result<String> {
    let output = command.run().await?;
    Ok(if output.status.success() { format!("OK {}", output.stdout) } else { output.stderr })
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
