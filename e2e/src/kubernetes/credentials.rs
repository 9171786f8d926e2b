//! A sandbox's certificate authority and the kubeconfigs that trust it. All keys are made afresh.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A certificate and its key, in PEM.
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// Its key.
    pub key: String,
}

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// An authority with a new key, and a name of its own.
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, format!("Moorage sandbox {:x}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// Its certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Its certificate, in DER.
    pub fn der(&self) -> Vec<u8> {
        self.0.der().to_vec()
    }

    /// An identity that can serve on loopback, and that the API server knows as the user `name`.
    pub fn issue(&self, name: &str) -> Result<Identity> {
        self.issue_with(name, None, &[])
    }

    /// [`issue`](Self::issue) for a member of `group`, that can also serve at `addresses`.
    pub(crate) fn issue_with(
        &self,
        name: &str,
        group: Option<&str>,
        addresses: &[Ipv4Addr],
    ) -> Result<Identity> {
        let mut hosts = ["127.0.0.1", "::1", "localhost"].map(str::to_owned).to_vec();
        hosts.extend(addresses.iter().map(Ipv4Addr::to_string));
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.0)?.pem();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }

    /// A self-contained kubeconfig for `server`, with `user` as its credentials.
    pub(crate) fn kubeconfig(&self, server: SocketAddr, user: Value) -> String {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "users": [{"name": "sandbox", "user": user}],
            "clusters": [{"name": "sandbox", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": ByteString(self.pem().into_bytes()),
            }}],
        })
        .to_string()
    }
}

impl Identity {
    /// Ends TLS with this certificate.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it")]
        let provider = ring::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(self.key.as_bytes())?,
            )?;
        Ok(Arc::new(tls).into())
    }

    /// The `user` section of a kubeconfig.
    pub(crate) fn into_kubeconfig_user(self) -> Value {
        json!({
            "client-certificate-data": ByteString(self.certificate.into_bytes()),
            "client-key-data": ByteString(self.key.into_bytes()),
        })
    }
}

/// A token that other users of this machine cannot guess. A new key is the secure randomness at hand.
pub(crate) fn random_token() -> Result<String> {
    Ok(hex::encode(Sha256::digest(KeyPair::generate()?.serialize_der())))
}
