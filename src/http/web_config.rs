//! Prometheus' web configuration file. A key that we would not enforce is refused.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, version};
use tokio_rustls::rustls;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use crate::base::limits::CONFIG_NESTING;
use crate::base::text;
use crate::config::shown_key;
use crate::system::{file, pem};

#[derive(Default)]
pub struct WebConfig {
    pub tls: Option<Arc<ServerConfig>>,
    /// Names and bcrypt hashes.
    pub users: HashMap<String, String>,
}

impl WebConfig {
    /// Adds the files that it names to `named`, even if it then fails.
    pub fn load(path: &Path, named: &mut Vec<PathBuf>) -> Result<WebConfig, String> {
        read(path, named).map_err(|cause| format!("{}: {cause}", path.display()))
    }

    /// A file that a failed script left empty is valid, and would open the API to everyone.
    pub fn allows(&self, next: &WebConfig) -> Result<(), String> {
        if self.tls.is_some() && next.tls.is_none() || !self.users.is_empty() && next.users.is_empty() {
            return Err("the web configuration would turn TLS or all logins off; that takes a restart".into());
        }
        Ok(())
    }
}

fn read(path: &Path, named: &mut Vec<PathBuf>) -> Result<WebConfig, String> {
    let source = file::read_text(path).map_err(|error| format!("cannot read it: {error}"))?;
    let top = parse(&source)?;
    only_keys(&top, "", &["tls_server_config", "basic_auth_users"])?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let section = &top["tls_server_config"];
    let tls = (!is_absent(section)).then(|| tls(section, folder, named)).transpose()?;
    Ok(WebConfig { tls: tls.map(Arc::new), users: users(&top["basic_auth_users"])? })
}

/// Aliases can turn a few hundred bytes into gigabytes, so they are refused before anything is built.
fn parse(source: &str) -> Result<Yaml, String> {
    let invalid =
        |error: yaml_rust2::ScanError| format!("line {}: not valid YAML, or a duplicate key", error.marker().line());
    let (mut parser, mut depth) = (Parser::new_from_str(source), 0);
    loop {
        match parser.next_token().map_err(invalid)? {
            (Event::StreamEnd, _) => break,
            (Event::Alias(_), place) => return Err(format!("line {}: YAML aliases are not supported", place.line())),
            (Event::MappingStart(..) | Event::SequenceStart(..), _) if depth == CONFIG_NESTING => {
                return Err(format!("it nests deeper than {CONFIG_NESTING} levels"));
            }
            (Event::MappingStart(..) | Event::SequenceStart(..), _) => depth += 1,
            (Event::MappingEnd | Event::SequenceEnd, _) => depth -= 1,
            _ => {}
        }
    }
    let mut documents = YamlLoader::load_from_str(source).map_err(invalid)?;
    documents.retain(|document| !is_absent(document));
    if documents.len() > 1 {
        Err("it holds more than one YAML document".into())
    } else {
        Ok(documents.pop().unwrap_or(Yaml::Null))
    }
}

fn is_absent(value: &Yaml) -> bool {
    value.is_null() || value.is_badvalue()
}

fn only_keys(map: &Yaml, prefix: &str, supported: &[&str]) -> Result<(), String> {
    if is_absent(map) {
        return Ok(());
    }
    let expected = || format!("{prefix}expected the keys {}", supported.join(", "));
    let mut keys = map.as_hash().ok_or_else(expected)?.keys().map(|key| key.as_str().unwrap_or("?"));
    keys.find(|key| !supported.contains(key)).map_or(Ok(()), |key| {
        let hint = text::suggestion(key, supported.iter().copied());
        Err(format!("{prefix}{}: this key is not supported, only {}{hint}", shown_key(key), supported.join(", ")))
    })
}

fn tls(section: &Yaml, folder: &Path, named: &mut Vec<PathBuf>) -> Result<ServerConfig, String> {
    only_keys(
        section,
        "tls_server_config: ",
        &["cert_file", "key_file", "client_ca_file", "client_auth_type", "min_version"],
    )?;
    let fail = |key: &str, cause: &str| format!("tls_server_config: {key}: {cause}");
    let word = |key: &str| match &section[key] {
        Yaml::String(word) if word.contains('\n') => Err(fail(key, "expected one line")),
        Yaml::String(word) => Ok(Some(word.as_str())),
        other => is_absent(other).then_some(None).ok_or_else(|| fail(key, "expected a string")),
    };
    let mut path = |key: &str| {
        let path = folder.join(word(key)?.ok_or_else(|| fail(key, "it is missing"))?);
        named.push(path.clone());
        Ok::<_, String>(path)
    };
    let (certificate, key) = (path("cert_file")?, path("key_file")?);
    let versions: &[_] = match word("min_version")? {
        None | Some("TLS12") => &[&version::TLS12, &version::TLS13],
        Some("TLS13") => &[&version::TLS13],
        Some(_) => return Err(fail("min_version", "expected TLS12 or TLS13")),
    };
    let verifier = match word("client_auth_type")?.unwrap_or("NoClientCert") {
        "NoClientCert" if word("client_ca_file")?.is_some() => {
            return Err(fail("client_ca_file", "it has no effect unless client_auth_type verifies certificates"));
        }
        "NoClientCert" => WebPkiClientVerifier::no_client_auth(),
        policy @ ("VerifyClientCertIfGiven" | "RequireAndVerifyClientCert") => {
            let roots = pem::roots("client_ca_file", &path("client_ca_file")?)?;
            let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), pem::provider());
            let builder = if policy == "VerifyClientCertIfGiven" { builder.allow_unauthenticated() } else { builder };
            builder.build().map_err(|error| fail("client_ca_file", &error.to_string()))?
        }
        _ => {
            return Err(fail(
                "client_auth_type",
                "expected NoClientCert, VerifyClientCertIfGiven or RequireAndVerifyClientCert",
            ));
        }
    };
    ServerConfig::builder_with_provider(pem::provider())
        .with_protocol_versions(versions)
        .map_err(|error| fail("min_version", &error.to_string()))?
        .with_client_cert_verifier(verifier)
        .with_single_cert(pem::certificates("cert_file", &certificate)?, pem::key("key_file", &key)?)
        .map_err(|error| fail("key_file", &format!("cannot use it with cert_file: {error}")))
}

fn users(section: &Yaml) -> Result<HashMap<String, String>, String> {
    if is_absent(section) {
        return Ok(HashMap::new());
    }
    let user = |(name, hash): (&Yaml, &Yaml)| {
        let name = name.as_str().ok_or("basic_auth_users: put each name in quotes")?;
        let hash = hash
            .as_str()
            .filter(|hash| hash.parse::<bcrypt::HashParts>().is_ok_and(|parts| (4..=16).contains(&parts.get_cost())));
        let expected = "expected a bcrypt hash with a cost from 4 to 16, as from htpasswd -nBC 10";
        Ok((
            name.to_owned(),
            hash.ok_or_else(|| format!("basic_auth_users: {}: {expected}", shown_key(name)))?.to_owned(),
        ))
    };
    section.as_hash().ok_or("basic_auth_users: expected names, each with a bcrypt hash")?.iter().map(user).collect()
}
