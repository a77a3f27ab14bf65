//! Asks a running daemon, for the commands' `--url`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use crate::base::limits::RESPONSE_BYTES;
use crate::base::text;
use crate::system::duplex::Duplex;
use crate::system::pem;
use tokio_util::task::AbortOnDropHandle;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    /// Without the login, so that it can be shown.
    url: Uri,
    login: Option<Vec<u8>>,
    tls: Option<Arc<ClientConfig>>,
}

pub enum Error {
    /// A cluster or an incident.
    NotFound(&'static str),
    Other(String),
}

pub fn encode(segment: &str) -> String {
    utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string()
}

impl Client {
    /// `login` is `user:password`. `identity` is a certificate and its key.
    pub fn new(
        url: &str,
        login: Option<String>,
        ca: Option<&Path>,
        identity: Option<(&Path, &Path)>,
    ) -> Result<Client, String> {
        let invalid = || "--url: expected a URL such as http://127.0.0.1:10187".to_owned();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https")).ok_or_else(invalid)?;
        let (inline, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let url: Uri = format!("{scheme}://{rest}").parse().map_err(|_| invalid())?;
        let authority = url.authority().ok_or_else(invalid)?;
        if url.query().is_some() || authority.port().is_none() && authority.as_str() != authority.host() {
            return Err(invalid());
        }
        let tls = (scheme == "https").then(|| {
            let roots = ca.map_or_else(|| Ok(pem::system_roots()), |ca| pem::roots("--url.ca-file", ca))?;
            let builder = ClientConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions();
            let builder = builder.map_err(|error| error.to_string())?.with_root_certificates(roots);
            let Some((certificate, key)) = identity else { return Ok(builder.with_no_client_auth()) };
            let (chain, key) = (pem::certificates("--url.cert-file", certificate)?, pem::key("--url.key-file", key)?);
            builder.with_client_auth_cert(chain, key).map_err(|error| format!("--url.key-file: {error}"))
        });
        let login = login.map(String::into_bytes).or(inline.map(|login| percent_decode_str(login).collect()));
        Ok(Client { url, login, tls: tls.transpose()?.map(Arc::new) })
    }

    /// Any status will do if the body is what was asked for, since preflight answers with three.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let fail = |cause: String| Error::Other(format!("cannot ask {}: {}", self.url, text::flowed(cause.as_bytes())));
        let exchange = tokio::time::timeout(TIMEOUT, self.exchange(path)).await;
        match exchange.map_err(|_| fail("no answer in time".into()))?.map_err(|error| fail(error.to_string()))? {
            (StatusCode::NOT_FOUND, body) if body.starts_with(b"No such cluster") => Err(Error::NotFound("cluster")),
            (StatusCode::NOT_FOUND, body) if body.starts_with(b"No such incident") => Err(Error::NotFound("incident")),
            (StatusCode::UNAUTHORIZED, _) => {
                Err(fail("it wants a valid login; give --url.user and --url.password-file".into()))
            }
            (status, body) => serde_json::from_slice(&body)
                .map_err(|_| fail(format!("its answer ({status}) is not pgxact-exporter's"))),
        }
    }

    async fn exchange(&self, path: &str) -> Result<(StatusCode, Bytes), Box<dyn std::error::Error + Send + Sync>> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let tcp = TcpStream::connect((host, port)).await?;
        let stream: Box<dyn Duplex> = match &self.tls {
            Some(tls) => Box::new(TlsConnector::from(tls.clone()).connect(host.to_owned().try_into()?, tcp).await?),
            None => Box::new(tcp),
        };
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let mut request = Request::get(format!("{}{path}", self.url.path().trim_end_matches('/')))
            .header(header::HOST, self.url.authority().map_or(host, |authority| authority.as_str()));
        if let Some(login) = &self.login {
            request = request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        let (head, body) = sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
        Ok((head.status, Limited::new(body, RESPONSE_BYTES).collect().await?.to_bytes()))
    }
}
