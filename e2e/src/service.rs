//! One running `moorage serve` process.

use std::net::SocketAddr;
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::web::http_get;

/// A handle to a service. It is also a [`Process`]: it has a log, and takes signals and restarts.
#[derive(Clone)]
pub struct Service {
    process: Process,
    address: SocketAddr,
    admin_address: SocketAddr,
    endpoint: Endpoint,
}

impl Sandbox {
    /// Starts `moorage serve PART ARGS`, without waiting until it is [ready](Service::ready).
    ///
    /// `--kubeconfig`, `--listen` and `--admin-listen` are filled in unless `args` has them.
    pub async fn serve(&self, part: &str, args: &[&str]) -> Result<Service> {
        self.serve_with_env(part, args, &[]).await
    }

    /// [`serve`](Self::serve) with environment variables.
    pub async fn serve_with_env(
        &self,
        part: &str,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Result<Service> {
        let mut command = self.moorage(&["serve", part]);
        if value_of("--kubeconfig", args).is_none() {
            command = command.arg("--kubeconfig").arg(self.kubeconfig());
        }
        let mut filled_in = Vec::new();
        let mut address_for = |flag: &str| match value_of(flag, args) {
            Some(given) => given.parse().with_context(|| format!("{flag} {given}")),
            None => self
                .free_address()
                .inspect(|free| filled_in.extend([flag.to_owned(), free.to_string()])),
        };
        let (address, admin_address) = (address_for("--listen")?, address_for("--admin-listen")?);
        for (name, value) in env {
            command = command.env(name, value);
        }
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
        let process = command.args(filled_in).args(args).spawn(part).await?;
        Ok(Service { process, address, admin_address, endpoint })
    }
}

/// The value of `--flag value` or `--flag=value`.
fn value_of<'a>(flag: &str, args: &[&'a str]) -> Option<&'a str> {
    args.iter().enumerate().find_map(|(index, arg)| match arg.strip_prefix(flag)? {
        "" => args.get(index + 1).copied(),
        rest => rest.strip_prefix('='),
    })
}

impl Service {
    /// Its gRPC address as `HOST:PORT`, ready to be an argument.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Its gRPC address.
    pub fn socket_address(&self) -> SocketAddr {
        self.address
    }

    /// The address of `/healthz`, `/readyz` and `/metrics`.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    /// The status and body of a `GET` on the admin address.
    pub async fn admin(&self, path: &str) -> Result<(u16, String)> {
        http_get(self.admin_address, path).await
    }

    /// Waits until `/readyz` answers 200. Fails at once if the process ends.
    pub async fn ready(&self) -> Result<()> {
        self.until("/readyz answers 200", || async {
            let (status, body) = self.admin("/readyz").await?;
            ensure!(status == 200, "{status}: {body}");
            Ok(())
        })
        .await
    }

    /// Waits until gRPC health says SERVING for `service`, as it does on a leader.
    pub async fn serving(&self, service: &str) -> Result<()> {
        self.until(&format!("{service} is served"), || async {
            let request = HealthCheckRequest { service: service.to_owned() };
            let status = HealthClient::new(self.channel()).check(request).await?.get_ref().status();
            ensure!(status == ServingStatus::Serving, "it is {status:?}");
            Ok(())
        })
        .await
    }

    /// A new channel, which connects on first use and again after a restart.
    pub fn channel(&self) -> Channel {
        self.endpoint.connect_lazy()
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
