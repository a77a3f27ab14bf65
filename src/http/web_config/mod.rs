//! Prometheus' web configuration file. A key is enforced, or noted if going without it weakens nothing, or refused.

mod clients;
mod tls;
mod yaml;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderName, HeaderValue};
use tokio_rustls::rustls::ServerConfig;
use yaml_rust2::Yaml;

use super::policy::RateLimit;
use crate::config::{parse_duration, shown_key};
use crate::system::file;
use yaml::{Section, is_absent};

/// The headers that Prometheus lets this file set, each with its values if they are few.
const HEADERS: [(&str, &[&str]); 5] = [
    ("Content-Security-Policy", &[]),
    ("Strict-Transport-Security", &[]),
    ("X-Content-Type-Options", &["nosniff"]),
    ("X-Frame-Options", &["deny", "sameorigin"]),
    ("X-XSS-Protection", &[]),
];

#[derive(Default)]
pub struct WebConfig {
    pub tls: Option<Arc<ServerConfig>>,
    /// Names and bcrypt hashes.
    pub users: HashMap<String, String>,
    /// Only clients with a certificate from its CA are answered.
    verifies_clients: bool,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub rate_limit: Option<RateLimit>,
}

impl WebConfig {
    /// Also gives notes on what is not applied as written. Adds the files that it names to `named`, even if it fails.
    pub fn load(path: &Path, named: &mut Vec<PathBuf>) -> Result<(WebConfig, Vec<String>), String> {
        let in_file = |message| format!("{}: {message}", path.display());
        let notes = RefCell::default();
        let web = read(path, named, &notes).map_err(in_file)?;
        Ok((web, notes.into_inner().into_iter().map(in_file).collect()))
    }

    /// A file that a failed script left empty is valid, and would open the API to everyone.
    pub fn allows(&self, next: &WebConfig) -> Result<(), String> {
        let opens_up = !self.users.is_empty() && next.users.is_empty()
            || self.verifies_clients && !next.verifies_clients && next.users.is_empty();
        if self.tls.is_some() && next.tls.is_none() || opens_up {
            return Err("the web configuration would turn TLS or all logins off; that takes a restart".into());
        }
        Ok(())
    }
}

fn read(path: &Path, named: &mut Vec<PathBuf>, notes: &RefCell<Vec<String>>) -> Result<WebConfig, String> {
    let source = file::read_text(path).map_err(|error| format!("cannot read it: {error}"))?;
    let document = yaml::parse(&source)?;
    let keys = ["tls_server_config", "http_server_config", "basic_auth_users", "rate_limit"];
    let top = Section::top(&document, &keys, notes)?;
    let http = top.section("http_server_config", &["http2", "headers"])?;
    if http.flag("http2")? == Some(true) {
        http.note("http2", "ignored, since only HTTP/1.1 is served");
    }
    Ok(WebConfig {
        tls: tls::read(&top, path.parent().unwrap_or(Path::new("")), named)?.map(Arc::new),
        verifies_clients: tls::verifies_clients(&top)?,
        users: users(top.get("basic_auth_users"))?,
        headers: headers(&http.section("headers", &HEADERS.map(|(name, _)| name))?)?,
        rate_limit: rate_limit(&top.section("rate_limit", &["interval", "burst"])?)?,
    })
}

fn headers(section: &Section<'_>) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
    let mut headers = Vec::new();
    for (name, allowed) in HEADERS {
        let value = match section.get(name) {
            Yaml::Integer(number) => Some(number.to_string()),
            _ => section.text(name)?.map(|text| text.trim().replace('\n', " ")),
        };
        let Some(value) = value else { continue };
        if !allowed.is_empty() && !allowed.iter().any(|word| word.eq_ignore_ascii_case(&value)) {
            return Err(section.error(name, format_args!("expected {}", allowed.join(" or "))));
        }
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        headers.push(header.ok_or_else(|| section.error(name, "it has a control character"))?);
    }
    Ok(headers)
}

fn rate_limit(section: &Section<'_>) -> Result<Option<RateLimit>, String> {
    let interval = match section.get("interval") {
        Yaml::Null | Yaml::Integer(0) => Duration::ZERO,
        other => parse_duration(other.as_str().unwrap_or_default(), Duration::ZERO..=Duration::from_hours(24))
            .map_err(|cause| section.error("interval", cause))?,
    };
    if interval.is_zero() {
        if !section.is_empty() {
            section.note("interval", "it is 0 or missing, so there is no limit");
        }
        return Ok(None);
    }
    let burst = section.get("burst").as_i64().and_then(|burst| u32::try_from(burst).ok()).filter(|burst| *burst > 0);
    let burst =
        burst.ok_or_else(|| section.error("burst", "expected a whole number above 0, or no request would pass"))?;
    Ok(Some(RateLimit::new(interval, burst)))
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
