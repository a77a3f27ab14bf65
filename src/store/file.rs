//! The folder and its SQLite file: locking, opening, formats, and what is done with a damaged one.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, SqlSafeStr, SqliteConnection};

const FILE: &str = "incidents.sqlite";
/// What SQLite keeps beside it.
const SUFFIXES: [&str; 3] = ["-wal", "-shm", ""];
const DAMAGED: &str = "incidents.sqlite.damaged-";
/// Each makes the next format of the one before.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1_records.sql")];

#[derive(Debug)]
pub enum Trouble {
    /// The folder is not ours to use, and nothing in it has been changed.
    Refused(String),
    Damaged(String),
    /// It may pass, as a full disk does.
    Failed(String),
}

impl Trouble {
    pub fn reason(&self) -> &str {
        let (Trouble::Refused(reason) | Trouble::Damaged(reason) | Trouble::Failed(reason)) = self;
        reason
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Trouble {
        match error.kind() {
            io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => {
                Trouble::Refused("it is not a folder".into())
            }
            _ => Trouble::Failed(error.to_string()),
        }
    }
}

impl From<sqlx::Error> for Trouble {
    fn from(error: sqlx::Error) -> Trouble {
        // Our statements are fixed, so a plain error means that the tables are not what they should be.
        const ERROR: u32 = 1;
        const CORRUPT: u32 = 11;
        const NOT_A_DATABASE: u32 = 26;
        let Some(own) = error.as_database_error() else { return Trouble::Failed(error.to_string()) };
        let reason = crate::base::text::flowed(own.message().as_bytes());
        match own.code().and_then(|code| code.parse::<u32>().ok()).map(|code| code & 0xff) {
            Some(ERROR | CORRUPT | NOT_A_DATABASE) => Trouble::Damaged(reason),
            _ => Trouble::Failed(reason),
        }
    }
}

impl From<MigrateError> for Trouble {
    fn from(error: MigrateError) -> Trouble {
        match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            other => Trouble::Damaged(other.to_string()),
        }
    }
}

pub fn path(folder: &Path, suffix: &str) -> PathBuf {
    folder.join(format!("{FILE}{suffix}"))
}

/// SQLite gives the files beside the main one its permissions.
fn open_private(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path)?;
    // A volume's owner may be someone else, whose mode must then do.
    let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
    Ok(file)
}

/// The folder is this process's for as long as the file stays open.
pub fn lock(folder: &Path) -> Result<File, Trouble> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // On a read-only disk, it can still be locked.
    let lock =
        open_private(&folder.join("lock")).or_else(|error| File::open(folder.join("lock")).map_err(|_| error))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            Err(Trouble::Refused("another pgxact-exporter is using it; give each process a folder of its own".into()))
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn options(folder: &Path) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().filename(path(folder, "")).busy_timeout(Duration::from_secs(2));
    options.pragma("cache_size", "-256").pragma("temp_store", "memory").disable_statement_logging()
}

/// It changes nothing, and makes no file. `None` if nothing has been stored yet.
pub async fn open_to_read(folder: &Path) -> Result<Option<SqliteConnection>, Trouble> {
    // Only this tells why a file cannot be read. To open it would cancel the locks that SQLite holds on it in this process.
    nix::unistd::access(&path(folder, ""), nix::unistd::AccessFlags::R_OK)
        .map_err(|error| Trouble::Failed(format!("cannot read {FILE}: {}", error.desc())))?;
    // Without a log there is no writer, and SQLite would make one to find that out.
    let options = options(folder).read_only(true).immutable(!path(folder, "-wal").exists());
    let mut connection = options.connect().await?;
    let mut format: i64 = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut connection).await?;
    if format > 0 {
        let newest =
            sqlx::query_scalar::<_, i64>("SELECT max(version) FROM _sqlx_migrations").fetch_one(&mut connection);
        format = format.max(newest.await.unwrap_or(0));
    }
    if format > MIGRATIONS.len() as i64 {
        return Err(Trouble::Refused(format!(
            "{FILE} has format {format}, from a newer pgxact-exporter, and this one knows formats up to {}; upgrade, or use another folder",
            MIGRATIONS.len()
        )));
    }
    Ok((format > 0).then_some(connection))
}

/// The caller holds the lock, and no other connection.
pub async fn open_to_write(folder: &Path) -> Result<SqliteConnection, Trouble> {
    match path(folder, "").metadata() {
        Ok(file) if file.len() == 0 => {
            tracing::warn!(path = %folder.display(), "the store's file is empty, so its record begins anew")
        }
        Ok(_) => {}
        Err(_) => drop(open_private(&path(folder, ""))?),
    }
    if let Some(reader) = open_to_read(folder).await? {
        reader.close().await?;
    }
    for suffix in SUFFIXES {
        let _ = fs::set_permissions(path(folder, suffix), fs::Permissions::from_mode(0o600));
    }
    let options = options(folder)
        .auto_vacuum(SqliteAutoVacuum::Incremental)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("wal_autocheckpoint", "32")
        .pragma("journal_size_limit", "131072");
    let mut connection = options.connect().await?;
    let migration = |(sql, format): (&&'static str, i64)| {
        Migration::new(format, "records".into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations(MIGRATIONS.iter().zip(1..).map(migration).collect()).run(&mut connection).await?;
    Ok(connection)
}

pub async fn check(connection: &mut SqliteConnection) -> Result<(), Trouble> {
    let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(connection).await?;
    if verdict == "ok" { Ok(()) } else { Err(Trouble::Damaged(crate::base::text::flowed(verdict.as_bytes()))) }
}

/// It changes when the file is removed or replaced.
pub fn identity(folder: &Path) -> Option<u64> {
    path(folder, "").metadata().ok().map(|file| file.ino())
}

pub fn bytes(folder: &Path) -> u64 {
    SUFFIXES.iter().filter_map(|suffix| path(folder, suffix).metadata().ok()).map(|file| file.len()).sum()
}

pub fn damaged_files(folder: &Path) -> Option<u64> {
    let is_one = |name: &str| name.starts_with(DAMAGED) && !name.ends_with("-wal") && !name.ends_with("-shm");
    Some(folder.read_dir().ok()?.flatten().filter(|entry| is_one(&entry.file_name().to_string_lossy())).count() as u64)
}

/// Before its connection is closed: SQLite would otherwise write its log into it. Returns its new name.
pub fn set_aside(folder: &Path) -> io::Result<PathBuf> {
    let name = format!("{DAMAGED}{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ"));
    for suffix in SUFFIXES.into_iter().filter(|suffix| path(folder, suffix).exists()) {
        fs::rename(path(folder, suffix), folder.join(format!("{name}{suffix}")))?;
    }
    Ok(folder.join(name))
}
