//! From a client certificate to a user, by Kubernetes' convention.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use super::identity::Identity;
use super::refusal::Refusal;
use crate::tls;

/// The user of `chain`, if one of `authorities` vouches for it as a client at the time `now`.
pub(super) fn identify(
    chain: &[CertificateDer<'_>],
    authorities: &RootCertStore,
    now: UnixTime,
) -> Result<Arc<Identity>, Refusal> {
    let refused = |why: &str| Refusal::Unknown(format!("the client certificate {why}"));
    let invalid = |error| match error {
        webpki::Error::UnknownIssuer => refused("is from no authority that this port trusts"),
        webpki::Error::CertExpired { .. } => refused("has expired"),
        other => refused(&format!("is not valid ({other})")),
    };
    let (der, intermediates) = chain.split_first().ok_or_else(|| refused("is missing"))?;
    let leaf = EndEntityCert::try_from(der).map_err(invalid)?;
    let (algorithms, usage) = (tls::algorithms().all, KeyUsage::client_auth());
    leaf.verify_for_usage(algorithms, &authorities.roots, intermediates, now, usage, None, None)
        .map_err(invalid)?;

    let (_, leaf) =
        X509Certificate::from_der(der).map_err(|_| refused("has an unreadable subject"))?;
    let text = |value: &AttributeTypeAndValue| {
        value.as_str().map(str::to_owned).map_err(|_| refused("has a subject that is not UTF-8"))
    };
    let mut groups: Vec<_> =
        leaf.subject().iter_organization().map(text).collect::<Result<_, _>>()?;
    groups.push("system:authenticated".into());
    match &*leaf.subject().iter_common_name().map(text).collect::<Result<Vec<_>, _>>()? {
        [name] if !name.is_empty() => Ok(Identity::member_of(name.clone(), groups)),
        _ => Err(refused("must have one common name (CN)")),
    }
}

#[cfg(test)]
mod tests {
    use rcgen::ExtendedKeyUsagePurpose::ServerAuth;
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    /// The verdict on a certificate for ann of the crew, after `change`.
    fn verdict(issuer: Option<&str>, change: fn(&mut CertificateParams)) -> String {
        let (trusted, other) = (authority("ours"), issuer.map(authority));
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "ann");
        params.distinguished_name.push(DnType::OrganizationName, "crew");
        change(&mut params);
        let leaf =
            params.signed_by(&KeyPair::generate().unwrap(), other.as_ref().unwrap_or(&trusted));
        let roots = tls::authorities(trusted.pem().as_bytes()).unwrap();
        match identify(&[leaf.unwrap().der().clone()], &roots, UnixTime::now()) {
            Ok(identity) => format!("{} {:?}", identity.name(), identity.user.groups),
            Err(refusal) => refusal.to_string(),
        }
    }

    #[test]
    fn the_common_name_is_the_user_and_organizations_are_groups() {
        assert_eq!(verdict(None, |_| {}), r#"ann Some(["crew", "system:authenticated"])"#);
    }

    #[test]
    fn a_certificate_that_is_foreign_expired_nameless_or_a_servers_is_nobody() {
        let cases = [
            (verdict(Some("theirs"), |_| {}), "no authority"),
            (verdict(Some("ours"), |_| {}), "not valid"),
            (verdict(None, |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1)), "expired"),
            (verdict(None, |it| it.extended_key_usages = vec![ServerAuth]), "not valid"),
            (verdict(None, |it| it.distinguished_name.push(DnType::CommonName, "")), "common name"),
        ];
        for (verdict, expected) in cases {
            assert!(verdict.contains(expected), "{verdict}");
        }
    }
}
