//! Reading and writing the sandbox's etcd, behind the API server's back.

use anyhow::{Context, Result};
use http::uri::PathAndQuery;
use moorage_e2e::Sandbox;
use prost::Message;
use tonic::Request;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

/// etcd takes 128 operations and 1.5 MiB in a transaction, and a Node has about 8 KiB.
pub const MOST_WRITES: usize = 100;

/// One operation of a transaction.
#[derive(Message)]
pub struct Write {
    #[prost(message, optional, tag = "2")]
    put: Option<Pair>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Key>,
}

impl Write {
    pub fn put(key: String, value: Vec<u8>) -> Self {
        Self { put: Some(Pair { key, value }), delete: None }
    }

    pub fn delete(key: String) -> Self {
        Self { put: None, delete: Some(Key { key }) }
    }
}

#[derive(Message)]
struct Key {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct Pair {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct Found {
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = "2")]
    success: Vec<Write>,
}

#[derive(Message)]
struct Committed {
    #[prost(message, required, tag = "1")]
    header: Header,
}

#[derive(Message)]
struct Header {
    #[prost(int64, tag = "3")]
    revision: i64,
}

pub struct Etcd(Channel);

impl Etcd {
    pub async fn connect(sandbox: &Sandbox) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{}", sandbox.etcd_address()))?;
        Ok(Self(endpoint.connect().await?))
    }

    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        let mut found: Found = self.call("/etcdserverpb.KV/Range", Key { key: key.into() }).await?;
        Ok(found.entries.pop().with_context(|| format!("etcd has no {key}"))?.value)
    }

    /// Makes `writes` together, and returns their revision.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<i64> {
        let request = Transaction { success: writes };
        Ok(self.call::<_, Committed>("/etcdserverpb.KV/Txn", request).await?.header.revision)
    }

    async fn call<Q, A>(&self, path: &'static str, request: Q) -> Result<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut client = Grpc::new(self.0.clone());
        client.ready().await?;
        let path = PathAndQuery::from_static(path);
        Ok(client.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }
}
