//! The calls that a service offers.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::routing::MethodRouter;
use futures::StreamExt;
use futures::stream::BoxStream;
use moorage_proto::catalog;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::Service;
use tower::util::BoxCloneSyncService;

use super::dispatch::{Dispatcher, Handler, Route};
use super::gate::Gate;
use super::listener::Listener;
use super::web::Web;
use crate::call::{Request, Response};
use crate::host::Part;
use crate::lease::Leadership;

/// A request to health or reflection is a name.
const LARGEST_QUESTION: usize = 4 << 10;

/// A server that tonic generated.
pub trait GrpcServer:
    Service<Request, Response = Response, Error = Infallible, Future: Send>
    + NamedService
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> GrpcServer for S where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + NamedService
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// The calls that a service offers.
pub struct Api {
    part: Part,
    routes: HashMap<String, Route>,
    web: Web,
    /// Whether each service can be answered, as that changes.
    health: Vec<(String, BoxStream<'static, bool>)>,
}

impl Api {
    /// An API of health and reflection only.
    pub fn new(part: &Part) -> Self {
        Self { part: part.clone(), routes: HashMap::new(), web: Web::new(part), health: Vec::new() }
    }

    /// Adds a service that any replica answers once it has synced.
    pub fn any_replica<S: GrpcServer>(self, server: S) -> Self {
        self.gated(server, None)
    }

    /// Adds a service that only the leader answers.
    pub fn leader_only<S: GrpcServer>(self, server: S, leadership: &Leadership) -> Self {
        self.gated(server, Some(leadership.clone()))
    }

    fn gated<S: GrpcServer>(mut self, server: S, leadership: Option<Leadership>) -> Self {
        let gate = Gate::new(&self.part, leadership);
        self.health.push((S::NAME.to_owned(), gate.openings().boxed()));
        let handler = BoxCloneSyncService::new(server);
        self.routes.insert(S::NAME.to_owned(), Route { gate, handler });
        self
    }

    /// Adds a service that is answered elsewhere, for as long as `serving` says so.
    pub(crate) fn relayed(
        mut self,
        service: String,
        serving: BoxStream<'static, bool>,
        handler: Handler,
    ) -> Self {
        self.health.push((service.clone(), serving));
        self.routes.insert(service, Route { gate: Gate::new(&self.part, None), handler });
        self
    }

    /// Adds a plain HTTP route, with `path` in axum's syntax. Like a call, a request is measured,
    /// is refused while the replica cannot answer, and holds the drain until it is answered.
    /// It needs a rule in [`access::table`](crate::access::table).
    pub fn http(mut self, path: &'static str, handler: MethodRouter) -> Self {
        self.web = self.web.route(path, handler);
        self
    }

    /// The paths of its plain HTTP routes.
    pub fn http_paths(&self) -> &[&'static str] {
        &self.web.paths
    }

    /// Serves on `listener` until the drain ends.
    pub async fn serve(mut self, listener: Listener) {
        self.health.push((String::new(), Gate::new(&self.part, None).openings().boxed()));
        let reporter = HealthReporter::new();
        for (service, serving) in std::mem::take(&mut self.health) {
            reporter.set_service_status(&service, ServingStatus::NotServing).await;
            let draining = self.part.host().draining().clone().cancelled_owned();
            let serving = serving.take_until(draining).chain(futures::stream::iter([false]));
            self.part.host().spawn(report(reporter.clone(), service, serving.boxed()));
        }
        let health = HealthServer::new(HealthService::from_health_reporter(reporter))
            .max_decoding_message_size(LARGEST_QUESTION);
        let valid = "the build script wrote valid descriptors";
        let standard = Routes::new(health)
            .add_service(
                self.reflection()
                    .build_v1()
                    .expect(valid)
                    .max_decoding_message_size(LARGEST_QUESTION),
            )
            .add_service(
                self.reflection()
                    .build_v1alpha()
                    .expect(valid)
                    .max_decoding_message_size(LARGEST_QUESTION),
            )
            .prepare();
        let standard = BoxCloneSyncService::new(standard);
        listener.serve(&self.part, Dispatcher::new(&self.part, self.routes, standard, self.web));
    }

    /// Lists the services that are here, and describes error details too.
    fn reflection(&self) -> tonic_reflection::server::Builder<'static> {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(catalog::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(HealthServer::<HealthService>::NAME);
        self.routes.keys().fold(builder, |builder, service| builder.with_service_name(service))
    }
}

/// Keeps `service`'s health, which starts as NOT_SERVING, in step with `states`.
async fn report(reporter: HealthReporter, service: String, mut states: BoxStream<'static, bool>) {
    let mut reported = false;
    while let Some(serving) = states.next().await {
        if std::mem::replace(&mut reported, serving) != serving {
            let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status(&service, status).await;
        }
    }
}
