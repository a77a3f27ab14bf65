//! A proxy that ends the client's TLS, and opens its own to the server.

use std::sync::Arc;

use lab::{Node, Port};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::{TlsAcceptor, TlsConnector, rustls};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub struct Terminator {
    pub port: Port,
    _stop_on_drop: oneshot::Sender<()>,
}

#[derive(Clone)]
struct Route {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    server_port: u16,
    is_direct: bool,
}

impl Terminator {
    /// The certificate and the key are in the node's folder, and need not match.
    pub fn start(node: &Node, certificate: &str, key: &str) -> Terminator {
        Terminator::serve(Route::new(node, certificate, key))
    }

    /// Expects TLS at once, and knows nothing of ALPN.
    pub fn start_direct(node: &Node, identity: &str) -> Terminator {
        Terminator::serve(Route { is_direct: true, ..Route::new(node, identity, identity) })
    }

    fn serve(route: Route) -> Terminator {
        let (port, (stop, stopped)) = (Port::claim(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port.number))).unwrap();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(route.clone().pass(client));
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Terminator { port, _stop_on_drop: stop }
    }
}

impl Route {
    #[allow(deprecated, reason = "the exporter uses ring too")]
    fn new(node: &Node, certificate: &str, key: &str) -> Route {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let read = |name: &str| CertificateDer::from_pem_file(node.folder.join(&format!("{name}.crt"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(node.folder.join(&format!("{key}.key"))).unwrap();
        let identity = CertifiedKey::new(vec![read(certificate)], provider.key_provider.load_private_key(key).unwrap());
        let server =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
        let server = server.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        let mut roots = RootCertStore::empty();
        roots.add(read("ca")).unwrap();
        let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let client = client.with_root_certificates(roots).with_no_client_auth();
        Route {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            server_port: node.port.number,
            is_direct: false,
        }
    }

    async fn pass(self, mut client: TcpStream) -> std::io::Result<()> {
        if !self.is_direct {
            client.read_exact(&mut [0; SSL_REQUEST.len()]).await?;
            client.write_all(b"S").await?;
        }
        let mut client = self.acceptor.accept(client).await?;
        let mut server = TcpStream::connect(("127.0.0.1", self.server_port)).await?;
        server.write_all(&SSL_REQUEST).await?;
        server.read_u8().await?;
        let mut server = self.connector.connect("localhost".try_into().unwrap(), server).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}
