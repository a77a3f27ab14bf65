//! `systemctl reload`: the unit's own command lines, run with a folder in place of `/etc` and `/run`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use lab::{Exporter, Folder, Output, Port, Signal, command};

use crate::absent_node;

/// What systemd would run for each line with this key. `args` is `ARGS` in `/etc/default`.
fn unit_commands(key: &str, root: &Folder, args: &str) -> Vec<Command> {
    let unit = std::fs::read_to_string(lab::repository().join("deploy/debian/pgxact-exporter.service")).unwrap();
    let storage = unit.lines().find_map(|line| line.strip_prefix("Environment=STORAGE=")).unwrap();
    let mut unit = unit.replace("$ARGS", args).replace("$STORAGE", storage);
    for folder in ["/etc/", "/run/", "/var/"] {
        unit = unit.replace(folder, &format!("{}{folder}", root.path().display()));
    }
    let values = |key: &str| -> Vec<&str> {
        unit.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('=')).collect()
    };
    for (key, parent) in [("RuntimeDirectory", "run"), ("StateDirectory", "var/lib")] {
        values(key).iter().for_each(|name| std::fs::create_dir_all(root.join(parent).join(name)).unwrap());
    }
    let to_command = |line: &str| {
        let mut command = command();
        command.args(line.strip_prefix("/usr/bin/pgxact-exporter ").unwrap().split_whitespace());
        command.envs(values("Environment").iter().map(|pair| pair.split_once('=').unwrap()));
        command
    };
    values(key).into_iter().map(to_command).collect()
}

#[test]
fn the_units_reload_fails_exactly_when_the_daemon_refuses_the_files() {
    const CONFIG: &str = "etc/pgxact-exporter/config.toml";
    const WEB: &str = "etc/pgxact-exporter/web.yml";
    let (root, node) = (Folder::create(), Port::claim());
    let (config, web) = (absent_node(&node), format!("basic_auth_users: {{a: '{}'}}\n", bcrypt::hash("b", 4).unwrap()));
    root.write(CONFIG, &config);
    root.write(WEB, "");
    let args = format!("--cluster lab --web.config.file /{WEB}");
    let reload = || {
        let [mut command] = unit_commands("ExecReload", &root, &args).try_into().unwrap();
        Output::of(&mut command)
    };
    assert_eq!(reload().code, 1, "nothing runs yet");
    let mut exporter = Exporter::start(unit_commands("ExecStart", &root, &args).remove(0), Folder::create());
    exporter.until_logged("listening");
    let socket = root.join("run/pgxact-exporter/reload");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    root.write(WEB, format!("{web}http_server_config: {{http2: true}}"));
    let output = reload();
    assert!(output.code == 0 && output.stdout.contains("http2: ignored"), "{output:?}");
    assert_eq!(exporter.get("/metrics").0, 401, "it applies by the time that the command returns");

    for (file, broken, cause) in [
        (WEB, "basic_auth_users: {a: SECRET}", "web.yml: basic_auth_users: a: expected a bcrypt hash"),
        (WEB, "", "that takes a restart"),
        (CONFIG, "poll_interval = 5", "config.toml: poll_interval"),
        (CONFIG, &config.replace("'lab'", "'renamed'"), "no cluster has the name given with --cluster"),
        (CONFIG, &config.replace("host=", "service=missing host="), "the service is not defined"),
    ] {
        root.write(file, broken);
        let output = reload();
        assert!(output.code == 64 && output.stderr.contains(cause) && !output.stderr.contains("SECRET"), "{output:?}");
        root.write(CONFIG, &config);
        root.write(WEB, &web);
        assert_eq!(reload().stdout, "Reloaded.\n");
    }

    let mut second = command();
    second.args(["--dsn=host=/nonexistent", "--web.listen-address=127.0.0.1:0", "--reload.socket"]);
    assert_eq!(Output::of(second.arg(&socket)).code, 1, "a socket in use is not taken over");

    exporter.process.end_with(Signal::SIGKILL);
    assert_eq!(reload().code, 1);
    let _restarted = Exporter::start(unit_commands("ExecStart", &root, &args).remove(0), Folder::create());
    lab::until("the socket that was left behind to be replaced", || reload().code == 0);
}
