//! A reload whose outcome the caller learns, which a signal cannot give.
//!
//! To connect is to ask. The answer is a line with one word, and then the text to show.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use super::Error;

/// Less than the 90 seconds after which systemd gives up without a reason.
const PATIENCE: Duration = Duration::from_mins(1);

/// Whoever waits for a reload's outcome. Nobody does after a signal or a change to a file.
#[derive(Default)]
pub struct Asker(Option<UnixStream>);

impl Asker {
    /// Takes the notes, or why the files were refused. It never waits, since it runs on the pollers' thread.
    pub fn tell(self, outcome: Result<Vec<String>, String>) {
        let Some(mut stream) = self.0 else { return };
        let answer = match outcome {
            Ok(notes) => format!("reloaded\n{}", listed(&notes)),
            Err(reason) => format!("refused\n{reason}"),
        };
        let _ = stream.set_nonblocking(true).and_then(|()| stream.write_all(answer.as_bytes()));
    }
}

pub fn listed(notes: &[String]) -> String {
    notes.iter().map(|note| format!("note: {note}\n")).collect()
}

pub fn listen(path: &Path, askers: SyncSender<Asker>) -> io::Result<()> {
    let listener =
        bind(path).map_err(|error| io::Error::other(format!("--reload.socket {}: {error}", path.display())))?;
    std::thread::Builder::new().name("reload-socket".into()).spawn(move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => drop(askers.send(Asker(Some(stream)))),
                // Out of file descriptors, most likely.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    })?;
    Ok(())
}

/// Replaces a socket that an earlier run left behind, and nothing else.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// The `reload` command. Returns what to print.
pub fn ask(path: &Path) -> Result<String, Error> {
    let no_answer = |cause: &str| Error::System(format!("no answer from an exporter at {}: {cause}", path.display()));
    let mut answer = String::new();
    let asked = UnixStream::connect(path).and_then(|mut stream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.read_to_string(&mut answer)
    });
    match (asked, answer.split_once('\n')) {
        (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => Err(no_answer("it has taken a minute")),
        (Err(error), _) => Err(no_answer(&error.to_string())),
        (_, Some(("reloaded", notes))) => Ok(format!("{notes}Reloaded.\n")),
        (_, Some(("refused", reason))) => Err(Error::Usage(format!("the previous configuration stays: {reason}"))),
        _ => Err(no_answer("it closed the connection")),
    }
}
