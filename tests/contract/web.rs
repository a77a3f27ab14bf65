use std::io::{Read, Write};
use std::net::TcpStream;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, SupportedProtocolVersion, version};

use lab::{Authority, Exporter, Folder, Port, command, run, until};

use crate::absent_node;

const PROTECTED: [&str; 12] = [
    "/",
    "/incidents",
    "/offenders",
    "/api/v1/incidents",
    "/api/v1/offenders",
    "/metrics",
    "/sd",
    "/api/v1/status",
    "/api/v1/episodes",
    "/api/v1/clusters/lab/preflight",
    "/runbooks/PgxactNodeDown",
    "/nothing",
];

fn start(folder: Folder, web: &str, node: &Port) -> Exporter {
    let mut command = command();
    command.arg("--config.file").arg(folder.write("config.toml", absent_node(node)));
    command.arg("--web.config.file").arg(folder.write("web.yml", web));
    Exporter::start(command, folder)
}

/// The head and the body.
fn request(exporter: &Exporter, path: &str, header: &str) -> (String, Vec<u8>) {
    let mut stream = TcpStream::connect(("127.0.0.1", exporter.port.number)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: here:1\r\nConnection: close\r\n{header}\r\n\r\n").unwrap();
    let mut response = Vec::new();
    stream.read_to_end(&mut response).unwrap();
    let body = response.split_off(response.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(response).unwrap(), body)
}

fn users(password: &str) -> String {
    format!("basic_auth_users:\n  prometheus: {}\n", bcrypt::hash(password, 4).unwrap())
}

#[test]
fn authentication_covers_every_route_but_the_health_checks_and_follows_its_file() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let node = Port::claim();
    let exporter = start(Folder::create(), &users("old"), &node);
    let admits = |path, login: &str| {
        !request(&exporter, path, &format!("Authorization: Basic {}", BASE64_STANDARD.encode(login)))
            .0
            .contains(" 401 ")
    };
    for path in PROTECTED {
        assert_eq!(exporter.get(path).0, 401, "{path}");
        assert!(
            admits(path, "prometheus:old") && !admits(path, "prometheus:wrong") && !admits(path, "stranger:old"),
            "{path}"
        );
    }
    assert_eq!([exporter.get("/-/healthy").0, exporter.get("/-/ready").0], [200, 200]);

    exporter.folder.write("web.yml", users("new"));
    until("the new password", || admits("/metrics", "prometheus:new"));
    assert!(!admits("/metrics", "prometheus:old"));
    exporter.folder.write("web.yml", "");
    exporter.until_logged("reload refused");
    assert_eq!(exporter.get("/metrics").0, 401);
}

#[test]
fn the_commands_reach_a_daemon_behind_tls_a_client_certificate_and_a_password() {
    let (folder, node) = (Folder::create(), Port::claim());
    let (ours, other) = (Authority::new(&folder, "ca"), Authority::new(&folder, "other"));
    ours.issue(&folder, "server", "server", &["127.0.0.1"]);
    ours.issue(&folder, "client", "client", &[]);
    other.issue(&folder, "stranger", "stranger", &[]);
    folder.write("password", "SECRET\n");
    let tls = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n  client_ca_file: ca.crt\n  client_auth_type: RequireAndVerifyClientCert\n";
    let exporter = start(folder, &format!("{tls}{}", users("SECRET")), &node);

    let answers = |ca: &str, identity: &str, login: &str, with_password_file: bool| {
        let file = |flag: &str, name: String| format!("--url.{flag}={}", exporter.folder.join(&name).display());
        let mut arguments =
            vec![format!("--url=https://{login}127.0.0.1:{}", exporter.port), file("ca-file", format!("{ca}.crt"))];
        if !identity.is_empty() {
            arguments
                .extend([file("cert-file", format!("{identity}.crt")), file("key-file", format!("{identity}.key"))]);
        }
        if with_password_file {
            arguments.extend(["--url.user=prometheus".into(), file("password-file", "password".into())]);
        }
        let output = lab::Output::of(command().arg("check").args(arguments));
        assert!(output.code == 3 && !output.stderr.contains("SECRET"), "{output:?}");
        output.stdout.contains("absent")
    };
    assert!(answers("ca", "client", "", true) && answers("ca", "client", "prometheus:SECRET@", false));
    assert!(!answers("ca", "client", "", false) && !answers("ca", "client", "prometheus:notSECRET@", false));
    assert!(
        !answers("ca", "", "", true) && !answers("ca", "stranger", "", true) && !answers("other", "client", "", true)
    );
    assert!(lab::get(&exporter.url("/metrics")).is_err());

    other.issue(&exporter.folder, "server", "server", &["127.0.0.1"]);
    until("the new certificate", || answers("other", "client", "", true));
}

/// The cipher suite and the curve, if the exporter answers this client. It trusts `ca.crt`.
#[allow(deprecated, reason = "the exporter uses ring too")]
fn over_tls(exporter: &Exporter, version: &'static SupportedProtocolVersion, identity: &str) -> Option<String> {
    let certificate = |name: &str| CertificateDer::from_pem_file(exporter.folder.join(&format!("{name}.crt"))).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca")).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let config = if identity.is_empty() {
        builder.with_no_client_auth()
    } else {
        let key = PrivateKeyDer::from_pem_file(exporter.folder.join(&format!("{identity}.key"))).unwrap();
        builder.with_client_auth_cert(vec![certificate(identity)], key).unwrap()
    };
    let client = rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(client, TcpStream::connect(("127.0.0.1", exporter.port.number)).unwrap());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n").ok()?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).ok()?;
    assert_eq!(&status, b"HTTP/1.1 200");
    let (suite, curve) = (stream.conn.negotiated_cipher_suite()?, stream.conn.negotiated_key_exchange_group()?);
    Some(format!("{:?} {:?}", suite.suite(), curve.name()))
}

/// With `ca.crt`, and the start of a web configuration that has the server's certificate and key inline.
fn inline_tls() -> (Folder, Authority, String) {
    let folder = Folder::create();
    let authority = Authority::new(&folder, "ca");
    authority.issue(&folder, "server", "server", &["127.0.0.1"]);
    let web = format!(
        "tls_server_config:\n  cert: {:?}\n  key: {:?}\n",
        folder.read("server.crt"),
        folder.read("server.key")
    );
    (folder, authority, web)
}

#[test]
fn versions_suites_and_curves_are_honoured() {
    const CHACHA: &str = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    const AES: &str = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";
    for (settings, tls12, tls13) in [
        (
            format!("cipher_suites: [{CHACHA}]\n  curve_preferences: [CurveP521, CurveP256]"),
            Some(format!("{CHACHA} secp256r1")),
            true,
        ),
        (
            format!("cipher_suites: [{CHACHA}, {AES}]\n  max_version: TLS12\n  curve_preferences: [X25519]"),
            Some(format!("{AES} X25519")),
            false,
        ),
        (
            format!(
                "cipher_suites: [{CHACHA}, {AES}]\n  prefer_server_cipher_suites: yes\n  curve_preferences: [CurveP384]"
            ),
            Some(format!("{CHACHA} secp384r1")),
            true,
        ),
        ("cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA]".into(), None, true),
        ("min_version: TLS13".into(), None, true),
    ] {
        let ((folder, _, web), node) = (inline_tls(), Port::claim());
        let exporter = start(folder, &format!("{web}  {settings}"), &node);
        assert_eq!(over_tls(&exporter, &version::TLS12, ""), tls12, "{settings}");
        assert_eq!(over_tls(&exporter, &version::TLS13, "").is_some(), tls13, "{settings}");
    }
}

#[test]
fn a_reload_cannot_take_away_the_only_login() {
    let (folder, _, open) = inline_tls();
    let closed =
        format!("{open}  client_ca: {:?}\n  client_auth_type: RequireAndVerifyClientCert", folder.read("ca.crt"));
    let node = Port::claim();
    let exporter = start(folder, &closed, &node);
    exporter.folder.write("web.yml", open);
    exporter.until_logged("that takes a restart");
    assert_eq!(over_tls(&exporter, &version::TLS13, ""), None);
}

#[test]
fn only_clients_with_an_allowed_name_are_answered() {
    const NAMES: &str = "client_allowed_sans: [scraper, '::1', 10.0.0.1, a@example.com, 'spiffe://example.com/a']";
    const ALLOWED: &str = "dns ipv4 ipv6 email uri";
    for (settings, admitted) in [
        (format!("RequireAndVerifyClientCert\n  {NAMES}"), ALLOWED.to_owned()),
        (format!("RequireAnyClientCert\n  {NAMES}"), format!("{ALLOWED} stranger")),
        ("RequireAnyClientCert".into(), format!("{ALLOWED} other nameless stranger")),
        ("RequestClientCert".into(), format!("{ALLOWED} other nameless stranger none")),
    ] {
        let ((folder, ours, web), node) = (inline_tls(), Port::claim());
        ours.issue(&folder, "dns", "client", &["another", "scraper"]);
        ours.issue(&folder, "ipv4", "client", &["10.0.0.1"]);
        ours.issue(&folder, "ipv6", "client", &["::1"]);
        ours.issue(&folder, "other", "client", &["scraper.example.com", "10.0.0.2"]);
        ours.issue(&folder, "nameless", "scraper", &[]);
        Authority::new(&folder, "other-ca").issue(&folder, "stranger", "client", &["scraper"]);
        for (file, name) in [("email", "email:a@example.com"), ("uri", "URI:spiffe://example.com/a")] {
            let options = format!("-newkey ed25519 -CA ca.crt -CAkey ca.key -addext subjectAltName=critical,{name}");
            Authority::by_openssl(&folder, file, &options);
        }
        let web = format!("{web}  client_ca: {:?}\n  client_auth_type: {settings}", folder.read("ca.crt"));
        let exporter = start(folder, &web, &node);
        for version in [&version::TLS12, &version::TLS13] {
            let clients = ALLOWED.split(' ').chain(["other", "nameless", "stranger", "none"]);
            let answered = |client: &&str| over_tls(&exporter, version, client.trim_start_matches("none")).is_some();
            assert_eq!(clients.filter(answered).collect::<Vec<_>>().join(" "), admitted, "{settings}");
        }
    }
}

#[test]
fn headers_and_the_rate_limit_cover_refusals_too_but_health_checks_are_not_limited() {
    let headers = "http_server_config:\n  headers:\n    X-Frame-Options: deny\n    X-XSS-Protection: 0\n    \
                   Content-Security-Policy: frame-ancestors 'self'\n";
    let node = Port::claim();
    let exporter = start(Folder::create(), headers, &node);
    let head = request(&exporter, "/", "X: y").0;
    assert!(head.contains("x-xss-protection: 0") && head.contains("policy: frame-ancestors 'self'"), "{head}");
    assert_eq!(head.matches("content-security-policy:").count(), 2, "{head}");

    let limited = format!("{headers}{}rate_limit: {{interval: 1h30m, burst: 2}}", users("SECRET"));
    let exporter = start(Folder::create(), &limited, &node);
    for (path, status) in [("/-/ready", 200), ("/", 401), ("/nothing", 401), ("/metrics", 429), ("/-/healthy", 200)] {
        let head = request(&exporter, path, "X: y").0;
        assert!(head.contains(&format!(" {status} ")) && head.contains("x-frame-options: deny"), "{path}: {head}");
    }
}

#[test]
fn what_is_accepted_but_not_applied_is_logged_and_shown_by_check_config() {
    let ((folder, _, tls), node) = (inline_tls(), Port::claim());
    let web = format!(
        "{tls}  key_file: server.key\n  min_version: TLS10\n  curve_preferences: [X25519, CurveP521]\n  \
         cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]\nhttp_server_config: {{http2: true}}\nrate_limit: {{burst: 5}}"
    );
    let exporter = start(folder, &web, &node);
    let check = || {
        let mut command = command();
        command.current_dir(exporter.folder.path());
        lab::Output::of(command.args(["check-config", "--config.file=config.toml", "--web.config.file=web.yml"]))
    };
    let (output, key) = (check(), exporter.folder.read("server.key"));
    for note in [
        "http2: ignored",
        "key: ignored, since key_file",
        "min_version: nothing older",
        "CurveP521 is not offered",
        "TLS_RSA_WITH_AES_128_CBC_SHA is not offered",
        "only TLS13 is served",
        "there is no limit",
    ] {
        assert!(output.code == 0 && output.stdout.contains(note), "{note}: {output:?}");
        exporter.until_logged(note);
    }
    assert!(!(exporter.log() + &output.stdout).contains(key.lines().nth(1).unwrap()));

    for empty in
        ["http_server_config:", "http_server_config: {}\ntls_server_config: {}", "http_server_config: {http2: false}"]
    {
        exporter.folder.write("web.yml", empty);
        assert!(check().stdout.starts_with("config.toml is valid"), "{empty}");
    }
}

#[test]
fn a_web_config_that_would_not_be_enforced_is_refused() {
    let folder = Folder::create();
    Authority::new(&folder, "ca");
    let config = folder.write("config.toml", absent_node(&Port::claim()));
    let tls = "tls_server_config:\n  cert_file: ca.crt\n  key_file: ca.key\n";
    for (web, cause) in [
        ("http_server_config: {http3: true}", "http_server_config: http3: this key is not supported"),
        ("http_server_config: {http2: 2}", "http2: expected true or false"),
        ("http_server_config: {headers: {Server: a}}", "headers: Server: this key is not supported"),
        ("http_server_config: {headers: {X-Frame-Options: allow}}", "expected deny or sameorigin"),
        ("http_server_config: {headers: {X-XSS-Protection: \"a\\rb\"}}", "it has a control character"),
        ("rate_limit: {interval: 1s}", "rate_limit: burst: expected a whole number above 0"),
        ("rate_limit: {interval: 5, burst: 1}", "interval: expected a duration with a unit"),
        ("tls_server_config: {min_version: TLS13}", "cert_file: it is missing"),
        ("tls_server_config: {cert_file: ca.crt, key: SECRET}", "key holds no unencrypted PEM private key"),
        ("tls_server_config: {cert_file: ca.crt, key: [SECRET]}", "key: expected a string"),
        ("tls_server_config: {cert_file: ca.crt, key_file: -----BEGIN SECRET}", "PEM text goes in key"),
        (&format!("{tls}  cipher_suites: [SECRET]"), "cipher_suites: item 1 is unknown"),
        (&format!("{tls}  cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]\n  max_version: TLS12"), "none of them"),
        (
            &format!("{tls}  cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]\n  max_version: TLS12"),
            "kind of key",
        ),
        (&format!("{tls}  curve_preferences: [CurveP521]"), "curve_preferences: none of them"),
        (&format!("{tls}  min_version: TLS13\n  max_version: TLS12"), "below min_version"),
        ("basic_auth_user: {}", "did you mean basic_auth_users?"),
        ("basic_auth_users: {alice: SECRET}", "alice: expected a bcrypt hash"),
        ("basic_auth_users: {alice: 'SECRET}", "not valid YAML"),
        ("a: &a [x, x]\nb: [*a, *a]", "line 2: YAML aliases are not supported"),
        ("{}\n---\nbasic_auth_users: {}", "more than one YAML document"),
        ("tls_server_config: {key_file: ca.key}", "cert_file: it is missing"),
        (&format!("{tls}  client_allowed_sans: [a]"), "client_allowed_sans: it needs client_auth_type"),
        (&format!("{tls}  client_ca_file: ca.crt"), "client_ca_file: it has no effect"),
        (&format!("{tls}  client_auth_type: Require"), "client_auth_type: expected"),
    ] {
        let web = folder.write("web.yml", web);
        let output = run(&[
            "check-config",
            "--config.file",
            config.to_str().unwrap(),
            "--web.config.file",
            web.to_str().unwrap(),
        ]);
        assert!(
            output.code == 64 && output.stderr.contains("web.yml: ") && output.stderr.contains(cause),
            "{output:?}"
        );
        assert!(!output.stderr.contains("SECRET"));
    }
}

#[test]
fn bodies_are_compressed_on_request_and_the_runbooks_are_served() {
    let node = Port::claim();
    let exporter = Exporter::with_config(&absent_node(&node));
    let (head, body) = request(&exporter, "/metrics", "Accept-Encoding: br, gzip;q=0.5");
    let mut text = String::new();
    flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut text).unwrap();
    assert!(head.contains("content-encoding: gzip") && head.contains("text/plain; version=0.0.4"));
    assert_eq!(lab::Metrics::parse(text).value("up"), 0.0);
    assert!(!request(&exporter, "/metrics", "Accept-Encoding: gzip;q=0").0.contains("gzip"));

    for file in lab::repository().join("alerts/runbooks").read_dir().unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        for path in [&name, name.trim_end_matches(".md")] {
            assert!(exporter.get(&format!("/runbooks/{path}")).1.contains("<h2>Mitigation</h2>"), "{path}");
        }
    }
    assert_eq!(
        [exporter.get("/runbooks/..%2fCargo.toml").0, exporter.get("/api/v1/clusters/other/preflight").0],
        [404, 404]
    );
    assert!(exporter.get("/").1.contains("<header class=\"unknown\">"));
}

#[test]
fn idle_and_slow_clients_disturb_neither_polls_nor_scrapes_and_are_shown_the_door() {
    let primary = lab::Node::primary(lab::newest());
    let exporter = Exporter::watch(&[&primary], "");
    let connect = |number: usize| {
        let mut stream = TcpStream::connect(("127.0.0.1", exporter.port.number)).unwrap();
        let greedy = "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n".repeat(1_000);
        stream
            .write_all(
                [&greedy, "", "GET /metrics HTTP/1.1\r\nHo"][if number == 0 { 0 } else { 1 + number % 2 }].as_bytes(),
            )
            .unwrap();
        stream
    };
    let before = exporter.metrics().value("process_open_fds");
    let _clients: Vec<_> = (0..500).map(connect).collect();
    exporter.until("the crowd", |metrics| metrics.value("process_open_fds") >= before + 400.0);
    assert_eq!(exporter.after_polls(10).value("poll_failures_total"), 0.0);
    exporter.until("every one of them to be closed", |metrics| metrics.value("process_open_fds") <= before);
}

#[test]
fn past_the_connection_limit_the_oldest_client_makes_way_for_a_scrape() {
    lab::raise_file_limit();
    let node = Port::claim();
    let exporter = Exporter::with_config(&absent_node(&node));
    let _clients: Vec<_> =
        (0..1_200).map(|_| TcpStream::connect(("127.0.0.1", exporter.port.number)).unwrap()).collect();
    assert!(exporter.metrics().value("process_open_fds") < 1_100.0);
}
