//! Each way to install gives a program that watches a real database, outside the checkout.

use std::path::Path;
use std::process::Command;

use lab::{Exporter, Folder, Node, Output, newest, repository};

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = Output::of(command);
    assert_eq!(output.code, 0, "{command:?}\n{}", output.stderr);
    output.stdout
}

/// Unoptimised, and in a target folder that lasts, since only the packaging is under test.
fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).args(["--locked", "--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/install")]);
    cargo
}

fn by_hand(binary: &Path, primary: &Node) -> Command {
    let mut command = Command::new(binary);
    command.args(["--dsn", &primary.dsn()]);
    command
}

/// The installed unit's command line with its variables, and with its paths moved under `root`.
fn as_the_unit_starts_it(root: &Path) -> Command {
    let unit = std::fs::read_to_string(root.join("usr/lib/systemd/system/pgxact-exporter.service")).unwrap();
    let setting = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let line = setting("ExecStart=").replace("$STORAGE", setting("Environment=STORAGE=")).replace("$ARGS", "");
    let mut words = line.split_whitespace().map(|word| word.replacen('/', &format!("{}/", root.display()), 1));
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

fn assert_watches(mut command: Command) -> Exporter {
    command.current_dir("/");
    let exporter = Exporter::start(command, Folder::create());
    exporter.until_value("subxact_overflowed", 1.0);
    assert_eq!([exporter.get("/").0, exporter.get("/runbooks/PgxactSubxactOverflow").0], [200, 200]);
    exporter
}

#[test]
fn from_git_from_the_crate_archive_and_from_the_debian_package() {
    let (primary, folder) = (Node::primary(newest()), Folder::create());
    let _batch = primary.overflow();
    let path = |name: &str| folder.join(name).to_str().unwrap().to_owned();

    succeed(Command::new("git").args(["init", "--quiet", "--bare", &path("repository")]));
    for arguments in
        [&["add", "."][..], &["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test"]]
    {
        succeed(
            Command::new("git")
                .current_dir(repository())
                .args(["--git-dir", &path("repository"), "--work-tree", "."])
                .args(arguments),
        );
    }
    let url = format!("file://{}", path("repository"));
    succeed(cargo(&["install", "--debug", "--git", &url, "--root", &path("git"), "pgxact-exporter"]).current_dir("/"));
    assert_watches(by_hand(&folder.join("git/bin/pgxact-exporter"), &primary));

    succeed(cargo(&["package", "--allow-dirty", "--no-verify", "-p", "pgxact-exporter"]).current_dir(repository()));
    let name = concat!("pgxact-exporter-", env!("CARGO_PKG_VERSION"));
    succeed(Command::new("tar").args([
        "-xmf",
        &format!("{}/install/package/{name}.crate", env!("CARGO_TARGET_TMPDIR")),
        "-C",
        &path(""),
    ]));
    succeed(cargo(&["install", "--debug", "--path", &path(name), "--root", &path("crate")]).current_dir("/"));
    assert_watches(by_hand(&folder.join("crate/bin/pgxact-exporter"), &primary));

    let built = succeed(
        Command::new(repository().join("deploy/debian/build")).args([&path("crate/bin/pgxact-exporter"), &path("")]),
    );
    for name in ["root/etc/.keep", "root/var/lib/dpkg/info/.keep", "root/var/lib/dpkg/status"] {
        folder.write(name, "");
    }
    std::fs::create_dir(folder.join("root/var/lib/dpkg/updates")).unwrap();
    let unpacked = lab::cache().join("debian/host");
    let programs = format!("{0}/bin:{0}/usr/bin:/usr/sbin:/sbin:/usr/bin:/bin", unpacked.display());
    let libraries = format!(
        "{0}/usr/lib/{1}-linux-gnu:{0}/usr/lib/{1}-linux-gnu/systemd",
        unpacked.display(),
        std::env::consts::ARCH
    );
    let dpkg = |action: &str, package: &str| {
        succeed(
            Command::new("dpkg")
                .env("PATH", &programs)
                .env("LD_LIBRARY_PATH", &libraries)
                .args([format!("--root={}", path("root")), format!("--log={}", path("dpkg.log"))])
                .args(["--force-script-chrootless", "--force-depends", "--force-not-root", action, package]),
        )
    };
    dpkg("--install", built.lines().last().unwrap());
    assert!(folder.read("root/etc/passwd").contains("pgxact"));

    let config = "root/etc/pgxact-exporter/config.toml";
    let here = format!("host={} port={}", primary.folder.path().display(), primary.port);
    folder.write(config, folder.read(config).replace("host=/var/run/postgresql port=5432", &here));
    assert_watches(as_the_unit_starts_it(&folder.join("root"))).until_value("store_healthy", 1.0);

    let store = folder.join("root/var/lib/pgxact-exporter");
    assert!(store.join("incidents.sqlite").exists());
    dpkg("--purge", "pgxact-exporter");
    assert!(!store.exists(), "a purge must know every file that the store makes");
}
