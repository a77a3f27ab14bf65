//! Discovery through Patroni's REST API: one story on a real cluster, and a mock for the answers that it will not give.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use lab::{
    Authority, Exporter, Folder, Member, Metrics, Node, Output, Patroni, Port, Proxy, Signal, config_for, newest, until,
};
use serde_json::{Value, json};

use crate::prose;

const THRESHOLDS: &str = "standby_blocked_after=300ms blind_after=0s";
const LOOPBACK: &str = "patroni_networks = '127.0.0.1'\ndsn = 'user=pgxact'\nexpire_after = '2s'";

fn discovery(urls: &[&str], keys: &str) -> String {
    format!("[cluster.discovery]\npatroni = {urls:?}\n{keys}\n")
}

fn watch(urls: &[&str], keys: &str) -> Exporter {
    Exporter::with_config(&(config_for(&[], THRESHOLDS) + &discovery(urls, keys)))
}

fn names(metrics: &Metrics) -> Vec<String> {
    let mut names: Vec<_> = metrics.select("up").iter().map(|(labels, _)| labels["pg_node"].clone()).collect();
    names.sort();
    names
}

#[track_caller]
fn until_watching(exporter: &Exporter, expected: &[&str]) {
    exporter.until(&format!("exactly {expected:?}"), |metrics| names(metrics) == expected);
}

#[track_caller]
fn until_down(exporter: &Exporter, node: &str, reason: &str) {
    exporter.finding_where("node_down", |finding| finding["node"] == node && prose(finding).contains(reason));
}

fn reload(exporter: &Exporter, from: &str, to: &str) {
    let reloads = || exporter.log().matches("configuration reloaded").count();
    let (before, config) = (reloads(), exporter.folder.read("config.toml"));
    assert!(config.contains(from), "{config}");
    exporter.folder.write("config.toml", config.replace(from, to));
    exporter.process.signal(Signal::SIGHUP);
    until("the reload", || reloads() > before);
}

/// `check` or `preflight`, with pollers of its own.
fn ask(command: &str, config: &str, folder: &Folder) -> Output {
    let file = folder.write("asked.toml", config);
    let window = if command == "check" { &["--for", "1s"][..] } else { &[] };
    lab::run(&[&[command, "--json", "--config.file", file.to_str().unwrap()], window].concat())
}

fn has_our_session(member: &Member) -> bool {
    member.holds("count(*) > 0 FROM pg_stat_activity WHERE usename = 'pgxact'")
}

#[test]
fn under_patroni_members_are_discovered_and_followed() {
    // Its slot is second_u00432.
    const SECOND: &str = "Second-+2";
    let (cluster, first) = Patroni::start(newest(), "first");
    let (nobody, files) = (Port::claim(), Folder::create());
    let (dead, api) = (format!("http://127.0.0.1:{nobody}"), format!("http://127.0.0.1:{}", first.api_port));
    let exporter = watch(&[&dead, &api], LOOPBACK);
    exporter.until_value("up pg_node=first", 1.0);
    exporter.until_logged(&dead);

    // A member that cannot open. It goes by a host name, and its API wants a client certificate.
    let authority = Authority::new(&files, "ca");
    authority.issue(&files, "api", "api", &["127.0.0.1"]);
    authority.issue(&files, "client", "exporter", &[]);
    Authority::new(&files, "other");
    let mut batch = first.overflow();
    let mut second = cluster.launch_with(SECOND, |config| {
        for (key, file) in [("certfile", "api.crt"), ("keyfile", "api.key"), ("cafile", "ca.crt")] {
            config["restapi"][key] = json!(files.join(file));
        }
        config["restapi"]["verify_client"] = "required".into();
        let address = config["postgresql"]["listen"].as_str().unwrap().replace("127.0.0.1", "localhost");
        config["postgresql"]["connect_address"] = address.into();
    });
    let finding = exporter.finding_where("standby_blocked", |finding| finding["culprits"][0]["pid"] == batch.pid);
    assert_eq!((&finding["node"], &finding["culprits"][0]["node"]), (&SECOND.into(), &"first".into()));

    let secure = format!("https://127.0.0.1:{}", second.api_port);
    let over_tls = |keys: &str| config_for(&[], "") + &discovery(&[&secure], &format!("{LOOPBACK}\n{keys}"));
    let identity = "patroni_cert_file = 'client.crt'\npatroni_key_file = 'client.key'";
    let trusted = format!("patroni_ca_file = 'ca.crt'\n{identity}");
    let check = ask("check", &over_tls(&trusted), &files);
    assert!(check.code == 2 && check.stdout.contains("standby_blocked"), "{check:?}");
    let audit = ask("audit", &over_tls(&trusted), &files).json();
    assert!(audit["read"]["nodes"].as_u64() >= Some(1) && !audit["unread"].as_array().unwrap().is_empty(), "{audit:#}");
    let preflight = ask("preflight", &over_tls(&trusted), &files);
    assert_eq!((preflight.code, &preflight.json()["culprits"][0]["pid"]), (2, &batch.pid.into()));
    for (keys, reason) in [
        ("patroni_ca_file = 'ca.crt'".into(), secure.as_str()),
        (format!("patroni_ca_file = 'other.crt'\n{identity}"), "UnknownIssuer"),
        (format!("{trusted}\npatroni_scope = 'orders'"), r#"the scope \"lab\", not \"orders\""#),
    ] {
        let check = ask("check", &over_tls(&keys), &files);
        assert!(check.code == 3 && check.stdout.contains(reason), "{check:?}");
        assert_eq!(check.json()["nodes"].as_array().unwrap().len(), 1, "{check:?}");
        let audit = ask("audit", &over_tls(&keys), &files);
        assert!(audit.code == 3 && audit.stdout.contains(reason), "{audit:?}");
    }

    batch.run("COMMIT");
    first.run("CHECKPOINT");
    exporter.until_value(&format!("up pg_node={SECOND}"), 1.0);

    // Narrower networks end the sessions, and the members do not pass for healthy.
    assert!(has_our_session(&first) && has_our_session(&second));
    reload(&exporter, "patroni_networks = '127.0.0.1'", "patroni_networks = '127.0.9.0/24'");
    for member in [&first, &second] {
        until_down(&exporter, &member.name, "outside patroni_networks");
        until("the session to end", || !has_our_session(member));
    }
    reload(&exporter, "127.0.9.0/24", "127.0.0.1");
    exporter.until_value("up pg_node=first", 1.0);
    reload(&exporter, "expire_after", "patroni_scope = 'orders'\nexpire_after");
    assert!(!exporter.metrics().has("up pg_node=first"));
    until_down(&exporter, "patroni-api", "answers for the scope");
    reload(&exporter, "patroni_scope = 'orders'", "");
    exporter.until_value(&format!("up pg_node={SECOND}"), 1.0);

    // Each server once, though one is also configured under another name, and DNS and its walsender give the other.
    let all_sources = format!(
        "patroni_networks = '127.0.0.1'\ndns = '127.0.0.1'\nwalsender_networks = '127.0.0.1'\ndsn = 'user=pgxact port={}'",
        second.port
    );
    let configured = format!("[[cluster.node]]\nname = 'mine'\ndsn = '{}'\n", first.dsn());
    let other = Exporter::with_config(&(config_for(&[], "") + &configured + &discovery(&[&api], &all_sources)));
    other.until_value(&format!("up pg_node={SECOND}"), 1.0);
    other.throughout(15, |metrics| assert_eq!(names(metrics), [SECOND, "mine"]));
    drop(other);

    let proxy = Proxy::to(&second);
    second.reconfigure(|config| config["postgresql"]["connect_address"] = format!("127.0.0.1:{}", proxy.port).into());
    until("a connection to the new address", || proxy.connections() > 0);
    exporter.until_value(&format!("up pg_node={SECOND}"), 1.0);

    // Without the pause, the leader would demote itself.
    cluster.pause(&[&first, &second]);
    cluster.signal_etcd(Signal::SIGSTOP);
    until_down(&exporter, "patroni-api", &api);
    let metrics = exporter.after_polls(10);
    assert_eq!([SECOND, "first"].map(|name| metrics.value(&format!("up pg_node={name}"))), [1.0, 1.0]);
    cluster.signal_etcd(Signal::SIGCONT);
    until_watching(&exporter, &[SECOND, "first"]);

    // A stopped member stays for as long as it is listed, and its idle slot is known to be its own.
    second.stop_server();
    until_down(&exporter, SECOND, "");
    first.run("INSERT INTO t SELECT generate_series(1, 10000)");
    reload(&exporter, "[thresholds]\n", "[thresholds]\nwalsender_warn_after = '1s'\n");
    exporter.finding_where("walsender_stuck", |finding| finding["culprits"][0]["standby"] == SECOND);
    exporter.throughout(30, |metrics| assert_eq!(names(metrics), [SECOND, "first"]));

    cluster.kill(&mut second);
    until_watching(&exporter, &["first"]);
}

/// Gives each request the present response, or holds it while there is none.
struct Mock {
    port: Port,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
struct MockState {
    response: Option<String>,
    requests: Vec<String>,
    held: Vec<std::net::TcpStream>,
}

impl Mock {
    fn start() -> Mock {
        let (port, state) = (Port::claim(), Arc::<Mutex<MockState>>::default());
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port.number)).unwrap(), Arc::downgrade(&state));
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Some(state) = shared.upgrade() else { return };
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let mut state = state.lock().unwrap();
                state.requests.push(request);
                match &state.response {
                    Some(response) => drop(client.write_all(response.as_bytes())),
                    None => state.held.push(client),
                }
            }
        });
        Mock { port, state }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn respond(&self, head: &str, body: &str) {
        let (mut state, response) = (self.state.lock().unwrap(), format!("HTTP/1.0 {head}\r\n\r\n{body}"));
        state.held.drain(..).for_each(|mut client| drop(client.write_all(response.as_bytes())));
        state.response = Some(response);
    }

    /// Without a scope, as old versions of Patroni answer.
    fn list(&self, members: &[Value]) {
        self.respond("200 OK", &json!({ "members": members }).to_string());
    }

    fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }
}

impl Drop for Mock {
    /// Wakes the thread, which then finds the state gone.
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.state));
        let _ = std::net::TcpStream::connect(("127.0.0.1", self.port.number));
    }
}

fn member(name: &str, node: &Node) -> Value {
    json!({ "name": name, "host": node.host, "port": node.port.number })
}

#[test]
fn a_bad_answer_in_patronis_place_is_a_node_down_and_shows_no_secret() {
    let (mock, elsewhere) = (Mock::start(), Mock::start());
    mock.respond("401 Unauthorized", "SECRET");
    let exporter = watch(&[&format!("http://u:SECRET@127.0.0.1:{}/SECRET/", mock.port)], LOOPBACK);
    until_down(&exporter, "patroni-api", "wants a valid login");
    let request = &mock.requests()[0];
    assert!(request.starts_with("GET /SECRET/cluster ") && request.contains("Basic dTpTRUNSRVQ="), "{request}");

    let redirect = format!("302 Found\r\nLocation: {}/cluster", elsewhere.url());
    for (head, body, reason) in [
        (redirect.as_str(), "", "it answered 302 Found"),
        ("200 OK", r#"{"members": "SECRET"}"#, "not Patroni's list of members"),
        ("200 OK", r#"{"members": []}"#, "it lists no member"),
        ("200 OK", r#"{"members": [{"name": "a"}"#, "not Patroni's list of members"),
        ("200 OK", &" ".repeat(2 << 20), "larger than 1.0 MiB"),
        ("200 OK", r#"{"scope": "\u001b[2J", "members": []}"#, r#"the scope "\x1b[2J""#),
    ] {
        mock.respond(head, body);
        until_down(&exporter, "patroni-api", reason);
        let outputs = ["/", "/metrics", "/api/v1/status", "/api/v1/episodes"].map(|path| exporter.get(path).1);
        assert!(!(outputs.concat() + &exporter.log()).contains("SECRET"), "{}", exporter.log());
    }
    assert!(elsewhere.requests().is_empty());

    reload(&exporter, "expire_after", "patroni_user = 'me'\npatroni_password_file = 'api'\nexpire_after");
    until_down(&exporter, "patroni-api", "cannot read patroni_password_file");
    for (password, encoded) in [("one", "Basic bWU6b25l"), ("two", "Basic bWU6dHdv")] {
        exporter.folder.write("api", password);
        until("the password", || mock.requests().last().unwrap().contains(encoded));
    }
}

#[test]
fn a_listed_member_is_only_text_and_is_contacted_only_within_the_networks() {
    let (mock, port) = (Mock::start(), Port::claim());
    let trap = TcpListener::bind(("127.0.0.1", port.number)).unwrap();
    trap.set_nonblocking(true).unwrap();
    let at = |name: &str, host: &str| json!({ "name": name, "host": host, "port": port.number });
    let mut members = vec![
        at("address", "127.0.0.1"),
        at("name", "localhost"),
        at("mapped", "::ffff:127.0.0.1"),
        at("<b>\"\n\u{1b}", "not a host"),
        at(&"é".repeat(300), ""),
        json!({ "name": "port", "host": "127.0.0.1", "port": 70_000 }),
    ];
    members.extend((0..100).map(|number| json!({ "name": format!("m{number}") })));
    mock.list(&members);
    let exporter = watch(&[&mock.url()], "patroni_networks = '127.0.9.0/24'\ndsn = 'user=pgxact'");
    for name in ["address", "name", "mapped"] {
        until_down(&exporter, name, "outside patroni_networks");
    }
    for name in [r#"<b>"\x0a\x1b"#, &"é".repeat(128), "port", "m0"] {
        until_down(&exporter, name, "no valid host and port");
    }
    exporter.until_logged("too many discovered nodes");
    assert_eq!(names(&exporter.after_polls(2)).len(), 64);
    assert!(!exporter.log().contains('\u{1b}') && !exporter.get("/").1.contains("<b>\""));
    assert!(trap.accept().is_err());
}

#[test]
fn a_hanging_patroni_is_asked_once_delays_no_poll_and_is_not_awaited_for_ever() {
    let (primary, hanging, folder) = (Node::primary(newest()), Mock::start(), Folder::create());
    let config = |nodes: &[&Node], timeout: &str, urls: &[&str]| {
        config_for(nodes, &format!("poll_timeout={timeout}")) + &discovery(urls, LOOPBACK)
    };
    let exporter = Exporter::with_config(&config(&[&primary], "1s", &[&hanging.url()]));
    exporter.until_value("up pg_node=patroni-api", 0.0);
    exporter.after_polls(20);
    exporter.until_value("up pg_node=primary", 1.0);
    assert_eq!(hanging.requests().len(), 1);

    for (command, nodes) in [("check", &[&primary][..]), ("preflight", &[])] {
        let output = ask(command, &config(nodes, "2s", &[&hanging.url()]), &folder);
        assert!(output.code == 3 && output.stdout.contains("no answer within poll_timeout"), "{output:?}");
    }

    // A late answer counts, though the configured node alone is well and the other URL still hangs.
    let late = Mock::start();
    std::thread::scope(|scope| {
        let check = scope.spawn(|| ask("check", &config(&[&primary], "15s", &[&hanging.url(), &late.url()]), &folder));
        until("the request", || !late.requests().is_empty());
        exporter.after_polls(40);
        late.list(&[json!({ "name": "late" })]);
        let check = check.join().unwrap();
        assert_eq!((check.code, &check.json()["nodes"][1]["node"]), (3, &"late".into()), "{check:?}");
    });
}

#[test]
fn a_renamed_member_is_watched_once_and_a_reload_takes_back_what_a_removed_url_listed() {
    let (primary, mock, silent) = (Node::primary(newest()), Mock::start(), Mock::start());
    mock.list(&[member("old", &primary)]);
    let exporter = watch(&[&mock.url()], LOOPBACK);
    exporter.until_value("up pg_node=old", 1.0);
    // The old name's key outlives it for a while.
    mock.list(&[member("old", &primary), member("renamed", &primary)]);
    exporter.until_logged("node=\"renamed\"");
    exporter.after_polls(10);
    until_watching(&exporter, &["old"]);
    mock.list(&[member("renamed", &primary)]);
    until_watching(&exporter, &["renamed"]);

    // A server can outlive its Patroni.
    mock.list(&[json!({ "name": "other" })]);
    until_watching(&exporter, &["other", "renamed"]);
    exporter.throughout(30, |metrics| assert_eq!(metrics.value("up pg_node=renamed"), 1.0));

    reload(&exporter, &mock.url(), &silent.url());
    assert!(!exporter.metrics().has("up pg_node=renamed"));
    assert_eq!(exporter.json("/api/v1/status")["health"], "unknown");
    until("the session to end", || primary.exporter_backends().is_empty());
}

#[test]
fn tls_and_the_passfile_see_a_members_host_unless_the_dsn_gives_one() {
    let (mut primary, mock) = (Node::create(&newest().to_string(), "127.0.0.1"), Mock::start());
    Authority::new(&primary.folder, "ca").issue(&primary.folder, "server", "server", &["localhost", "orders.test"]);
    primary.configure("ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'");
    primary.authenticate("host all pgxact all scram-sha-256").start();
    primary.run("ALTER ROLE pgxact PASSWORD 'right'");
    let port = primary.port.number;
    for (listed, host, line, expected) in [
        ("localhost", "", "localhost", "accepting"),
        ("localhost", "", "127.0.0.1", "auth_failed"),
        ("127.0.0.1", "", "127.0.0.1", "tls_failed"),
        ("127.0.0.1", "host=orders.test", "orders.test", "accepting"),
        ("localhost", "host=other.test", "other.test", "tls_failed"),
    ] {
        mock.list(&[json!({ "name": "one", "host": listed, "port": port })]);
        let passfile = primary.folder.write("pgpass", format!("{line}:{port}:*:pgxact:right\n"));
        let (ca, passfile) = (primary.folder.join("ca.crt"), passfile.display());
        let dsn = format!("{host} user=pgxact sslmode=verify-full sslrootcert={} passfile={passfile}", ca.display());
        let exporter = watch(&[&mock.url()], &format!("patroni_networks = '127.0.0.1'\ndsn = '{dsn}'"));
        exporter.until_value(&format!("node_state pg_node=one state={expected}"), 1.0);
    }
}
