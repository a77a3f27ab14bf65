//! Throwaway certificate authorities.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519, SigningKey};

use crate::Folder;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn parameters(common_name: &str, names: &[&str]) -> CertificateParams {
    let mut parameters = CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters
}

impl Authority {
    /// Writes its certificate to `NAME.crt`, and its key to `NAME.key`.
    pub fn new(folder: &Folder, name: &str) -> Authority {
        let mut parameters = parameters(name, &["localhost"]);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        folder.write(&format!("{name}.crt"), issuer.pem());
        folder.write(&format!("{name}.key"), issuer.key().serialize_pem());
        Authority(issuer)
    }

    /// A self-signed X.509 version 1 certificate, as older recipes for PostgreSQL make: version 3 without its version.
    pub fn version_1(folder: &Folder, file: &str) {
        const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
        let element = |tag: u8, body: &[u8]| match body.len() {
            length @ ..128 => [&[tag, length as u8], body].concat(),
            length @ ..256 => [&[tag, 0x81, length as u8], body].concat(),
            length => [&[tag, 0x82, (length >> 8) as u8, length as u8], body].concat(),
        };
        let key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        let certificate = parameters("localhost", &[]).self_signed(&key).unwrap();
        let der = certificate.der();
        // After the signed fields come 7 bytes of algorithm, and 67 of signature.
        let (fields, ending) = der.split_at(der.len() - 74);
        let start = fields.windows(5).position(|bytes| bytes == VERSION_3).unwrap() + 5;
        let signed = element(0x30, &fields[start..]);
        let der = element(0x30, &[&signed, &ending[..10], &key.sign(&signed).unwrap()].concat());
        folder.write(&format!("{file}.crt"), pem::encode(&pem::Pem::new("CERTIFICATE", der)));
        // OpenSSL 3.0 reads only the first version of PKCS #8, which has the seed and no public key.
        let first_version = [&[2, 1, 0], &key.serialize_der()[5..48]].concat();
        folder.write(&format!("{file}.key"), pem::encode(&pem::Pem::new("PRIVATE KEY", element(0x30, &first_version))));
    }

    /// For what rcgen cannot make. `options` are those of `openssl req`; without `-CA`, it is self-signed.
    pub fn by_openssl(folder: &Folder, file: &str, options: &str) {
        let fixed = format!("req -config /dev/null -x509 -nodes -subj /CN={file} -out {file}.crt -keyout {file}.key");
        let mut openssl = std::process::Command::new("openssl");
        openssl.current_dir(folder.path()).args(fixed.split(' ')).args(options.split(' '));
        let output = crate::Output::of(&mut openssl);
        assert_eq!(output.code, 0, "{output:?}");
        // Written again, so that the server owns them.
        for name in [format!("{file}.crt"), format!("{file}.key")] {
            folder.write(&name, folder.read(&name));
        }
    }

    /// Writes `FILE.crt` and `FILE.key`.
    pub fn issue(&self, folder: &Folder, file: &str, common_name: &str, names: &[&str]) {
        let key = KeyPair::generate().unwrap();
        folder.write(&format!("{file}.crt"), parameters(common_name, names).signed_by(&key, &self.0).unwrap().pem());
        folder.write(&format!("{file}.key"), key.serialize_pem());
    }
}
