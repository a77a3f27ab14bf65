use std::os::unix::net::UnixDatagram;

use lab::{Exporter, Folder, Output, Port, Process, Signal, command, eventually, run};

use crate::absent_node;

#[test]
fn a_bad_config_exits_64_with_one_message_from_the_daemon_and_from_check_config() {
    let folder = Folder::create();
    let path = folder.write("my config.toml", format!("poll_interval = '5M'\n{}", absent_node(&Port::claim())));
    let path = path.to_str().unwrap();
    for command in [&[][..], &["check-config"], &["check"], &["preflight"], &["audit"]] {
        let output = run(&[command, &["--config.file", path]].concat());
        assert_eq!(output.code, 64);
        assert!(output.stderr.starts_with(&format!("error: {path}: poll_interval: M means months")), "{output:?}");
    }
    assert!(run(&["check-config", "--config.file", "missing.toml"]).stderr.contains("missing.toml: cannot read it"));
}

#[test]
fn check_config_needs_neither_secrets_nor_a_network() {
    let example = lab::repository().join("deploy/config.example.toml");
    let output = run(&["check-config", "--config.file", example.to_str().unwrap()]);
    assert!(output.code == 0 && output.stdout.contains("Clusters: 2"), "{output:?}");
}

#[test]
fn check_config_passes_over_services_only_if_their_file_is_out_of_reach() {
    let folder = Folder::create();
    let nodes = "node = [{ dsn = 'service=a' }, { dsn = 'service=b sslnegotiation=direct' }]";
    let config = folder.write("config.toml", format!("[[cluster]]\nname = 'lab'\n{nodes}"));
    let attempt = |name: &str| {
        Output::of(command().env("PGSYSCONFDIR", folder.path()).args([name, "--config.file"]).arg(&config))
    };
    let output = attempt("check-config");
    assert!(output.code == 0 && output.stdout.contains("note: 2 services could not be checked"), "{output:?}");
    assert_eq!(attempt("check").code, 64);

    folder.write("pg_service.conf", "[a]\nhost=/nonexistent\n");
    let output = attempt("check-config");
    assert!(output.code == 64 && output.stderr.contains("node[2].dsn: the service is not defined"), "{output:?}");
}

#[test]
fn a_usage_error_exits_64_and_never_repeats_a_password() {
    let url = "postgres://u:SECRET@127.0.0.1:1/d";
    for arguments in [
        &[url][..],
        &["check", url],
        &["--dsn", "host=127.0.0.1", "password=SECRET"],
        &["--dsn", "host=127.0.0.1", "password=two", "SECRET"],
        &["--dsn", "host=127.0.0.1 password=two SECRET"],
        &["--dsn", "postgres://u:SECRET@127.0.0.1:x/d"],
        &["--dns=postgres://u:SECRET@127.0.0.1"],
        &["--password=SECRET"],
        &["--config.file", url],
        &["--cluster", url],
        &["--web.listen-address", url],
        &["--log.level", url],
        &["--shard", url],
        &["check", "--url", url],
        &["check", "--for", url],
        &["check", "--url", "http://u:SECRET@127.0.0.1:port"],
        &["--config.file", "c.toml", "--dsn", url],
        &["--shard", "4/3"],
    ] {
        let output = run(arguments);
        assert!(
            output.code == 64 && !output.stderr.is_empty() && !output.stderr.contains("SECRET"),
            "{arguments:?}: {output:?}"
        );
    }
}

#[test]
fn help_and_version_exit_0_and_show_no_variables_value() {
    assert_eq!(run(&["--version"]).stdout, format!("pgxact-exporter {}\n", env!("CARGO_PKG_VERSION")));
    let help = Output::of(command().arg("--help").env("PGXACT_DSN", "password=SECRET"));
    assert!(help.code == 0 && help.stdout.contains("127.0.0.1:10187") && !help.stdout.contains("SECRET"));
}

#[test]
fn it_listens_on_ipv6_and_says_so_when_the_address_is_taken() {
    let (folder, port) = (Folder::create(), Port::claim());
    let arguments = ["--dsn", "host=/nonexistent", "--web.listen-address", &format!("[::1]:{port}")];
    let mut first = Process::spawn(command().args(arguments), &folder.join("log"), Signal::SIGKILL);
    assert_eq!(eventually("an answer", || lab::get(&format!("http://[::1]:{port}/-/ready"))).0, 200);
    let second = run(&arguments);
    assert!(second.code == 1 && second.stderr.contains(&format!("cannot listen on [::1]:{port}")), "{second:?}");
    assert!(first.end_with(Signal::SIGINT).success());
}

#[test]
fn systemd_is_told_of_readiness_health_and_the_stop() {
    let (folder, mut command) = (Folder::create(), command());
    let systemd = UnixDatagram::bind(folder.join("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
    command.args(["--dsn", "host=/nonexistent"]).env("NOTIFY_SOCKET", folder.join("notify"));
    let mut exporter = Exporter::start(command, folder);
    let next = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    assert_eq!([next(), next()], ["READY=1", "WATCHDOG=1"]);
    assert!(exporter.process.end_with(Signal::SIGTERM).success());
    assert!(std::iter::repeat_with(next).any(|message| message == "STOPPING=1"));
}

#[test]
fn check_fits_a_narrow_terminal_and_says_that_a_dead_node_cannot_be_polled() {
    let node = lab::Port::claim();
    let check = format!(
        "stty rows 24 cols 60; '{}' check --for 0s --dsn 'host=127.0.0.1 port={node}'",
        lab::binary().display()
    );
    let mut in_a_terminal = std::process::Command::new("script");
    let output =
        lab::Output::of(in_a_terminal.args(["-qec", &check, "/dev/null"]).env("NO_COLOR", "1").env("TERM", "dumb"));
    let lines: Vec<_> = output.stdout.lines().map(|line| line.trim_end().rsplit('\r').next().unwrap()).collect();
    assert!(lines.len() > 3 && lines.iter().all(|line| line.len() <= 60), "{lines:#?}");
    assert!(output.stdout.contains("1 cannot be polled") && !output.stdout.contains("?."), "{output:?}");
}
