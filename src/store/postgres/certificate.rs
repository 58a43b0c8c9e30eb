//! Certificates that `psql` takes and the web's rules do not: version 1, self-signed, or naming their
//! host only as the common name. PostgreSQL's own manual makes all three.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct};
use x509_cert::Certificate;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, NameConstraints, SubjectAltName};

pub struct PlainCertificate(Certificate);

impl PlainCertificate {
    pub fn read(bytes: &CertificateDer<'_>) -> Result<Self, rustls::Error> {
        Ok(Self(Certificate::from_der(bytes).map_err(|_| CertificateError::BadEncoding)?))
    }

    pub fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
        let key = self.0.tbs_certificate.subject_public_key_info.to_der();
        Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
    }

    /// For TLS 1.2.
    pub fn verify_handshake(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut candidates = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_valid =
            candidates.any(|it| it.verify_signature(self.key_bits(), message, signed.signature()).is_ok());
        Ok(is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature)?)
    }

    /// Whether it is one of the roots or was signed by one, is in date, and names the host if one is given.
    pub fn is_trusted(
        &self,
        roots: &[CertificateDer<'_>],
        host: Option<&ServerName<'_>>,
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> bool {
        let own = &self.0.tbs_certificate;
        let in_date = own.validity.not_before.to_unix_duration().as_secs()
            ..=own.validity.not_after.to_unix_duration().as_secs();
        let uses = own.get::<ExtendedKeyUsage>();
        let mut roots = roots.iter().filter_map(|root| Self::read(root).ok());
        in_date.contains(&now.as_secs())
            && uses.is_ok_and(|uses| uses.is_none_or(|(_, uses)| uses.0.contains(&ID_KP_SERVER_AUTH)))
            && host.is_none_or(|host| self.names(&host.to_str()))
            && roots.any(|root| root.0 == self.0 || root.has_signed(self, algorithms) == Some(true))
    }

    fn has_signed(&self, Self(other): &Self, algorithms: &WebPkiSupportedAlgorithms) -> Option<bool> {
        let own = &self.0.tbs_certificate;
        let may_sign = own.get::<BasicConstraints>().ok()?.is_none_or(|(_, it)| it.ca)
            && own.get::<NameConstraints>().ok()?.is_none();
        let (signed, id) = (other.tbs_certificate.to_der().ok()?, other.signature_algorithm.to_der().ok()?);
        let id = AnyRef::from_der(&id).ok()?.value();
        let mut candidates = algorithms.all.iter().filter(|it| *it.signature_alg_id() == *id);
        Some(
            may_sign
                && own.subject == other.tbs_certificate.issuer
                && candidates.any(|it| {
                    it.verify_signature(self.key_bits(), &signed, other.signature.raw_bytes()).is_ok()
                }),
        )
    }

    /// The common name counts only where there is no other.
    fn names(&self, host: &str) -> bool {
        let own = &self.0.tbs_certificate;
        let is_host = |name: &[u8]| name.eq_ignore_ascii_case(host.as_bytes());
        match own.get::<SubjectAltName>() {
            Ok(Some((_, names))) => names.0.iter().any(|name| match name {
                GeneralName::DnsName(name) => is_host(name.as_bytes()),
                GeneralName::IpAddress(_) => {
                    host.parse::<std::net::IpAddr>().is_ok_and(|it| *name == it.into())
                }
                _ => false,
            }),
            Ok(None) => {
                let mut parts = own.subject.0.iter().flat_map(|part| part.0.iter());
                parts.any(|part| part.oid == COMMON_NAME && is_host(part.value.value()))
            }
            Err(_) => false,
        }
    }

    fn key_bits(&self) -> &[u8] {
        self.0.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes()
    }
}
