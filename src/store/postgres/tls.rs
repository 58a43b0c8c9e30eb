//! TLS to PostgreSQL, with as much checking of its certificate as the URL asks for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::PlainCertificate;
use crate::base::error::{Error, Result};

#[derive(Clone, Default)]
pub struct TlsSettings {
    pub check: Check,
    /// Without it, the system's.
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Whether TLS 1.2 is refused.
    pub only_newest: bool,
}

/// How much of the server's certificate is checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    #[default]
    Nothing,
    Issuer,
    /// The issuer, and that it names the host.
    Host,
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    /// None if nothing is checked.
    whole: Option<Arc<dyn ServerCertVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn connector(settings: &TlsSettings) -> Result<MakeRustlsConnect> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let roots = settings.roots.as_deref().map(certificates).transpose()?.unwrap_or_default();
    let whole: Option<Arc<dyn ServerCertVerifier>> = match (&settings.roots, settings.check) {
        (_, Check::Nothing) => None,
        (None, _) => Some(Arc::new(
            rustls_platform_verifier::Verifier::new(provider.clone()).map_err(Error::unavailable)?,
        )),
        (Some(file), _) => {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.clone());
            let verifier = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
            Some(verifier.build().map_err(Error::io("use", file))?)
        }
    };
    let verifier = Verifier {
        check: settings.check,
        whole,
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let versions =
        if settings.only_newest { &[&rustls::version::TLS13][..] } else { rustls::DEFAULT_VERSIONS };
    let config = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
    let config =
        config.map_err(Error::internal)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&settings.certificate, &settings.key) {
        (None, None) => config.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let private = PrivateKeyDer::from_pem_file(key).map_err(Error::io("read", key))?;
            config
                .with_client_auth_cert(certificates(certificate)?, private)
                .map_err(Error::io("use", key))?
        }
        _ => return Err(Error::invalid("the URL needs both `sslcert` and `sslkey`, or neither")),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(Error::io("read", file))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        stapled: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(whole) = &self.whole else { return Ok(ServerCertVerified::assertion()) };
        // The name is the last thing that it checks.
        match whole.verify_server_cert(certificate, intermediates, host, stapled, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.check == Check::Issuer => Ok(ServerCertVerified::assertion()),
            Err(refusal) => {
                let host = (self.check == Check::Host).then_some(host);
                let is_trusted = PlainCertificate::read(certificate)
                    .is_ok_and(|it| it.is_trusted(&self.roots, host, now, &self.algorithms));
                is_trusted.then(ServerCertVerified::assertion).ok_or(refusal)
            }
            checked => checked,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        PlainCertificate::read(certificate)?.verify_handshake(message, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &PlainCertificate::read(certificate)?.public_key()?,
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
