//! Certificates and keys from files, for all three uses of TLS. Errors name the setting and the file.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::system::file;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn read(setting: &str, path: &Path) -> Result<Vec<u8>, String> {
    let bytes = file::read(path).map_err(|error| format!("cannot read {setting} {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).to_vec())
}

pub fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(&read(setting, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| format!("{setting} {} holds no valid PEM certificate", path.display()))
}

pub fn key(setting: &str, path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(&read(setting, path)?)
        .map_err(|_| format!("{setting} {} holds no unencrypted PEM private key", path.display()))
}

pub fn roots(setting: &str, path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(setting, path)?) {
        (0, _) => Err(format!("{setting} {} holds no usable certificate", path.display())),
        _ => Ok(roots),
    }
}

pub fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
