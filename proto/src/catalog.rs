//! What the API consists of, read from its own descriptors so that no list is kept by hand.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost_reflect::DescriptorPool;
use prost_types::method_options::IdempotencyLevel;

/// Every file of the API and its imports, with comments, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The descriptors of the whole API.
pub fn pool() -> &'static DescriptorPool {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(DESCRIPTORS).expect("the build script wrote valid descriptors")
    });
    &POOL
}

/// One call of the API.
#[derive(Debug)]
pub struct Method {
    /// The service's full name, such as `moorage.volumecache.v1.VolumeService`.
    pub service: String,
    /// The call's name within the service.
    pub name: String,
    /// The client sends a stream, so the request cannot be held for a second try.
    pub streams_in: bool,
    /// The server answers with a stream.
    pub streams_out: bool,
    /// Making the call twice has the effect of making it once.
    pub repeatable: bool,
}

static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let mut methods = HashMap::new();
    for service in pool().services() {
        for method in service.methods() {
            let options = method.method_descriptor_proto().options.clone().unwrap_or_default();
            let entry = Method {
                service: service.full_name().to_owned(),
                name: method.name().to_owned(),
                streams_in: method.is_client_streaming(),
                streams_out: method.is_server_streaming(),
                repeatable: options.idempotency_level() != IdempotencyLevel::IdempotencyUnknown,
            };
            methods.insert(format!("/{}/{}", entry.service, entry.name), entry);
        }
    }
    methods
});

/// The call that an HTTP/2 request to `path` makes.
pub fn method(path: &str) -> Option<&'static Method> {
    METHODS.get(path)
}

/// The full names of the services that a part, such as `volume-cache`, answers.
pub fn services_of(part: &str) -> Vec<String> {
    let prefix = format!("moorage.{}.", part.replace('-', ""));
    let names = pool().services().map(|service| service.full_name().to_owned());
    names.filter(|name| name.starts_with(&prefix)).collect()
}
