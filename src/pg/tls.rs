//! libpq's `sslmode`s on rustls. sqlx's own differ, and add the public roots to `sslrootcert`.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::rustls;

use crate::base::text;
use crate::system::pem;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub mode: SslMode,
    pub root: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub sni: bool,
    pub tls12: bool,
    pub tls13: bool,
}

fn or_default(given: &Option<PathBuf>, name: &str) -> PathBuf {
    let default = || std::env::home_dir().unwrap_or("/nonexistent".into()).join(".postgresql").join(name);
    given.clone().unwrap_or_else(default)
}

impl Tls {
    /// Reads the files anew.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>, String> {
        let provider = pem::provider();
        let verifier = Verifier {
            roots: self.roots()?,
            check_name: self.mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = [(self.tls12, &rustls::version::TLS12), (self.tls13, &rustls::version::TLS13)];
        let versions: Vec<_> = versions.iter().filter(|(on, _)| *on).map(|(_, version)| *version).collect();
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|_| "ssl_min_protocol_version is above ssl_max_protocol_version")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let certificate = or_default(&self.certificate, "postgresql.crt");
        let mut config = if self.certificate.is_some() || certificate.exists() {
            let key = or_default(&self.key, "postgresql.key");
            let chain = pem::certificates("sslcert", &certificate)?;
            refuse_shared_key(&key)?;
            builder.with_client_auth_cert(chain, pem::key("sslkey", &key)?).map_err(|error| {
                let (certificate, key) = (certificate.display(), key.display());
                format!("cannot use sslcert {certificate} with sslkey {key}: {}", cause(&error))
            })?
        } else {
            builder.with_no_client_auth()
        };
        config.enable_sni = self.sni;
        config.resumption = Resumption::disabled();
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Arc::new(config))
    }

    /// As in libpq, a root certificate that is there is used in every mode.
    fn roots(&self) -> Result<Option<RootCertStore>, String> {
        if self.root.as_deref() == Some(Path::new("system")) {
            return Ok(Some(pem::system_roots()));
        }
        let root = or_default(&self.root, "root.crt");
        let demanded = self.mode >= SslMode::VerifyCa || self.mode == SslMode::Require && self.root.is_some();
        if !demanded && !root.exists() {
            return Ok(None);
        }
        let revocations = or_default(&None, "root.crl");
        if revocations.exists() {
            return Err(format!("{} exists, but revocation lists are not supported", revocations.display()));
        }
        pem::roots("sslrootcert", &root).map(Some)
    }

    pub fn explain(&self, error: &io::Error) -> String {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => format!(
                "the server's certificate was not issued by a CA in sslrootcert {}",
                or_default(&self.root, "root.crt").display()
            ),
            Some(error) => cause(error),
            None => error.to_string(),
        }
    }
}

fn refuse_shared_key(key: &Path) -> Result<(), String> {
    match key.metadata() {
        Ok(file) if file.mode() & if file.uid() == 0 { 0o037 } else { 0o077 } != 0 => {
            Err(format!("others can read sslkey {}; chmod it to 600, or to 640 if root owns it", key.display()))
        }
        _ => Ok(()),
    }
}

pub fn is_stricter_than_libpq(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::BadEncoding)))
}

/// rustls is stricter than OpenSSL in three ways, and names two of them only in its debug output.
fn cause(error: &rustls::Error) -> String {
    let detail = format!("{error:?}");
    let message = text::printable(error.to_string().as_bytes());
    if detail.contains("UnsupportedCertVersion") {
        "the certificate is X.509 version 1; reissue it as version 3, with a subjectAltName".into()
    } else if detail.contains("CaUsedAsEndEntity") {
        "the server presents a CA certificate as its own; issue it one with basicConstraints CA:FALSE".into()
    } else if detail.contains("NotValidForName") {
        format!("{message}; host must be in the certificate's subjectAltName, since its common name is not used")
    } else {
        message
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without roots the connection is encrypted but anyone may be at the other end, so nothing is checked.
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.roots {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
