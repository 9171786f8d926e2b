//! The two calls to a plugin. Each makes its own connection, so a restarted plugin needs no care.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use moorage_model::text::clip;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use self::csi::node_client::NodeClient;
use self::registration::registration_client::RegistrationClient;
use crate::core::names;

#[allow(unused_qualifications, reason = "generated")]
mod csi {
    tonic::include_proto!("csi.v1");
}

#[allow(unused_qualifications, reason = "generated")]
mod registration {
    tonic::include_proto!("pluginregistration");
}

const CSI_PLUGIN: &str = "CSIPlugin";
const GET_INFO_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a socket gave no usable answer.
#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("cannot connect to {}: {cause}", socket.display())]
    Connect { socket: PathBuf, cause: io::Error },
    #[error("{method} on {} failed: {cause}", socket.display())]
    Failed { method: &'static str, socket: PathBuf, cause: String },
}

/// A CSI plugin, as it describes itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub driver: String,
    /// Where it answers CSI calls.
    pub endpoint: PathBuf,
}

/// Asks a registration socket what is behind it. `None` is a plugin of another type.
pub async fn identify(socket: &Path) -> Result<Option<Identity>, PluginError> {
    let call = Call { method: "GetInfo", socket: socket.to_owned(), limit: GET_INFO_TIMEOUT };
    let mut client = RegistrationClient::new(call.connect().await?);
    let info = call.answer(client.get_info(registration::InfoRequest {})).await?;
    if info.r#type != CSI_PLUGIN {
        return Ok(None);
    }
    let unusable = |what, text| call.failed(format!("{:?} is not {what}", clip(text, 120)));
    if !names::is_driver(&info.name) {
        return Err(unusable("a CSI driver's name", &info.name));
    }
    let endpoint = endpoint(&info.endpoint, socket)
        .ok_or_else(|| unusable("the absolute path of a unix socket", &info.endpoint))?;
    Ok(Some(Identity { driver: info.name, endpoint }))
}

/// The plugin's `max_volumes_per_node`.
pub async fn max_volumes(endpoint: &Path, limit: Duration) -> Result<i64, PluginError> {
    let call = Call { method: "NodeGetInfo", socket: endpoint.to_owned(), limit };
    let mut client = NodeClient::new(call.connect().await?);
    Ok(call.answer(client.node_get_info(csi::NodeGetInfoRequest {})).await?.max_volumes_per_node)
}

fn endpoint(given: &str, socket: &Path) -> Option<PathBuf> {
    if given.is_empty() {
        return Some(socket.to_owned());
    }
    let path = given.strip_prefix("unix://").or(given.strip_prefix("unix:")).unwrap_or(given);
    path.starts_with('/').then(|| path.into())
}

/// One call on one socket.
struct Call {
    method: &'static str,
    socket: PathBuf,
    limit: Duration,
}

impl Call {
    /// Never waits for the plugin: a unix socket accepts or refuses at once, and HTTP/2 lets the
    /// client speak first.
    async fn connect(&self) -> Result<Channel, PluginError> {
        let stream = UnixStream::connect(&self.socket)
            .await
            .map_err(|cause| PluginError::Connect { socket: self.socket.clone(), cause })?;
        let mut stream = Some(TokioIo::new(stream));
        let connector = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::BrokenPipe)))
        });
        // The URI only supplies the `:authority`.
        Ok(Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector))
    }

    async fn answer<T>(
        &self,
        reply: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, PluginError> {
        match timeout(self.limit, reply).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) => {
                Err(self.failed(format!("{:?}: {}", status.code(), clip(status.message(), 300))))
            }
            Err(_) => Err(self.failed(format!("no answer within {:?}", self.limit))),
        }
    }

    fn failed(&self, cause: String) -> PluginError {
        PluginError::Failed { method: self.method, socket: self.socket.clone(), cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_the_same_socket_or_a_path_on_the_host() {
        let cases = [
            ("", Some("/registry/a.sock")),
            ("/plugins/csi.sock", Some("/plugins/csi.sock")),
            ("unix:///plugins/csi.sock", Some("/plugins/csi.sock")),
            ("unix:/plugins/csi.sock", Some("/plugins/csi.sock")),
            ("csi.sock", None),
            ("tcp://127.0.0.1:1", None),
        ];
        for (given, expected) in cases {
            let found = endpoint(given, Path::new("/registry/a.sock"));
            assert_eq!(found.as_deref(), expected.map(Path::new), "{given}");
        }
    }
}
