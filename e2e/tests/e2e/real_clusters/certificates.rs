//! Client certificates in X.509 v1, as MicroK8s issues them and rcgen cannot.

use anyhow::Result;
use base64::Engine;
use moorage_e2e::Identity;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, PublicKeyData,
    SigningKey,
};

const SEQUENCE: u8 = 0x30;
const ECDSA_WITH_SHA256: &[u8] = &[SEQUENCE, 10, 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let value = parts.concat();
    let length = match u16::try_from(value.len()).unwrap_or(u16::MAX).to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, value].concat()
}

fn name(common_name: &str) -> Vec<u8> {
    let attribute = der(SEQUENCE, &[&[6, 3, 0x55, 4, 3], &der(0x0c, &[common_name.as_bytes()])]);
    der(SEQUENCE, &[&der(0x31, &[&attribute])])
}

/// A new authority's certificate, and what it has issued to `user`.
pub fn version_1(user: &str) -> Result<(String, Identity)> {
    let (signer, key, mut authority) = (
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        KeyPair::generate()?,
        CertificateParams::default(),
    );
    authority.distinguished_name = DistinguishedName::new();
    authority.distinguished_name.push(DnType::CommonName, "old authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let validity =
        der(SEQUENCE, &[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"21000101000000Z"])]);
    let (serial, public_key) = ([2, 1, 1], key.subject_public_key_info());
    let signed = der(
        SEQUENCE,
        &[&serial, ECDSA_WITH_SHA256, &name("old authority"), &validity, &name(user), &public_key],
    );
    let signature = der(3, &[&[0], &signer.sign(&signed)?]);
    let text = base64::engine::general_purpose::STANDARD
        .encode(der(SEQUENCE, &[&signed, ECDSA_WITH_SHA256, &signature]));
    let certificate = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
    Ok((authority.self_signed(&signer)?.pem(), Identity { certificate, key: key.serialize_pem() }))
}
