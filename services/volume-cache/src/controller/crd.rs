//! The `VolumeDeclaration` custom resource.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use moorage_volume_cache_core::declaration::Spec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What clients have declared of one volume. Change it through Moorage's API.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "moorage.io",
    version = "v1",
    kind = "VolumeDeclaration",
    category = "moorage",
    doc = "What clients have declared of one volume. Its name is a hash of the volume's.",
    printcolumn = r#"{"name": "Volume", "type": "string", "jsonPath": ".spec.volume"}"#,
    printcolumn = r#"{"name": "User", "type": "string", "jsonPath": ".spec.declared.user"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(transparent)]
pub struct VolumeDeclarationSpec(Spec);

/// The CustomResourceDefinition of `VolumeDeclaration`.
pub fn crd() -> CustomResourceDefinition {
    VolumeDeclaration::crd()
}
