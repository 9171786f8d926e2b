//! TLS for ports and for peers, from PEM files that may be replaced at any time.

mod reloaded;

use std::sync::Arc;

use http::HeaderValue;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
};
use rustls_platform_verifier::BuilderVerifierExt;
use tower::BoxError;

pub use self::reloaded::FileError;
pub(crate) use self::reloaded::Reloaded;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses")]
fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

pub(crate) fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    // The parser's own errors quote the file, which may hold a key.
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err("expected certificates in PEM".into()),
    }
}

/// The authorities in `pem`.
pub(crate) fn authorities(pem: &[u8]) -> Result<RootCertStore, BoxError> {
    let mut store = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| store.add(certificate))?;
    Ok(store)
}

/// A client's certificate with its key. rustls would check that they match, which it cannot for
/// X.509 v1; the server does anyway.
pub(crate) fn certified_key(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, BoxError> {
    let key = provider().key_provider.load_private_key(private_key(key)?)?;
    Ok(Arc::new(CertifiedKey::new(certificates(chain)?, key)))
}

fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, BoxError> {
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| "expected a private key in PEM".into())
}

/// The `Authorization` header for the token in `file`.
pub(crate) fn bearer(file: &[u8]) -> Result<HeaderValue, BoxError> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("expected one token".into());
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// A gRPC client that trusts the system's authorities.
pub(crate) fn public_client() -> Result<ClientConfig, BoxError> {
    let builder = ClientConfig::builder_with_provider(provider().into());
    let mut config = builder
        .with_safe_default_protocol_versions()?
        .with_platform_verifier()?
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}

/// A server that presents `chain`, and that `asks` its clients for a certificate or does not.
pub(crate) fn server(chain: &[u8], key: &[u8], asks: bool) -> Result<Arc<ServerConfig>, BoxError> {
    let key = private_key(key)?;
    let builder = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?;
    let builder = match asks {
        true => builder.with_client_cert_verifier(Arc::new(Possession(algorithms()))),
        false => builder.with_no_client_auth(),
    };
    let mut config = builder.with_single_cert(certificates(chain)?, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config))
}

/// A gRPC client that trusts the authorities in `pem`, and no others.
pub fn client(pem: &[u8]) -> Result<ClientConfig, BoxError> {
    let mut config = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities(pem)?)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}

/// Has a client prove that it holds its certificate's key, and leaves the chain to be judged with
/// each request, as the API server does. So a connection does not outlast its certificate or its
/// authority, and a client that is refused is told why.
#[derive(Debug)]
struct Possession(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for Possession {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
    use rustls::sign::SingleCertAndKey;
    use rustls::version::{TLS12, TLS13};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    fn pair() -> (String, String) {
        let CertifiedKey { cert, signing_key } =
            generate_simple_self_signed(["quay".into()]).unwrap();
        (cert.pem(), signing_key.serialize_pem())
    }

    #[test]
    fn a_key_of_another_certificate_is_refused() {
        let ((chain, key), (_, other)) = (pair(), pair());
        assert!(server(chain.as_bytes(), key.as_bytes(), false).is_ok());
        assert!(server(chain.as_bytes(), other.as_bytes(), false).is_err());
    }

    #[tokio::test]
    async fn a_client_certificate_counts_only_with_its_key() {
        let (chain, key) = pair();
        let acceptor = TlsAcceptor::from(server(chain.as_bytes(), key.as_bytes(), true).unwrap());
        let other = KeyPair::generate().unwrap().serialize_pem();
        for version in [&TLS12, &TLS13] {
            for (held, accepted) in [(&key, true), (&other, false)] {
                let held = PrivateKeyDer::from_pem_slice(held.as_bytes()).unwrap();
                let held = provider().key_provider.load_private_key(held).unwrap();
                let shown =
                    rustls::sign::CertifiedKey::new(certificates(chain.as_bytes()).unwrap(), held);
                let config = ClientConfig::builder_with_provider(provider().into())
                    .with_protocol_versions(&[version])
                    .unwrap()
                    .with_root_certificates(authorities(chain.as_bytes()).unwrap())
                    .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
                let (near, far) = tokio::io::duplex(1 << 16);
                let dialling =
                    TlsConnector::from(Arc::new(config)).connect("quay".try_into().unwrap(), near);
                let (_client, served) = tokio::join!(dialling, acceptor.accept(far));
                assert_eq!(served.is_ok(), accepted, "{version:?}");
            }
        }
    }
}
