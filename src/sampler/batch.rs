//! Statements in one round trip, of which any may fail without costing the others.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::answers::{Answers, Miss};
use super::budget::{Budget, Costly};
use crate::config::Cluster;
use crate::pg::{Attempt, Connection, Failure, NodeState, Pid, QueryError, ServerError, Target};
use crate::sample::{Gap, Statement, Status, evidence};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub interval: Duration,
    pub timeout: Duration,
}

impl Pace {
    pub fn of(cluster: &Cluster) -> Pace {
        Pace { interval: cluster.poll_interval, timeout: cluster.poll_timeout }
    }

    pub fn attempt(self) -> Attempt {
        Attempt::new(self.timeout.mul_f64(0.8))
    }

    /// Whether `polls` polls have passed since `last`, or else `at_most`.
    pub fn is_due(self, last: Option<Instant>, polls: u32, at_most: Duration) -> bool {
        last.is_none_or(|last| last.elapsed() + self.interval / 2 >= (self.interval * polls).min(at_most))
    }

    /// A client's timeout cancels nothing, so the server's own must come first.
    fn settings(self) -> [(&'static str, String); 6] {
        let milliseconds = |share: f64| self.timeout.mul_f64(share).as_millis().max(1).to_string();
        [
            ("search_path", "pg_catalog, pg_temp".into()),
            ("statement_timeout", milliseconds(0.4)),
            ("lock_timeout", milliseconds(0.05)),
            ("jit", "off".into()),
            // Planning the activity statement costs more than running it.
            ("plan_cache_mode", "force_generic_plan".into()),
            // Only a limit. Under a small one, counting many sessions would write a temporary file.
            ("work_mem", "'16MB'".into()),
        ]
    }
}

/// In polls, and at most in seconds.
const RARELY: u32 = 3_600;

/// A statement that failed, and sits out some polls so that it does not fill the server's log.
struct Suspension {
    miss: Miss,
    /// A routine statement that has been reworded gets a new chance.
    sql: String,
    since: Instant,
    polls: u32,
}

pub struct Runner {
    connection: Connection,
    pub pace: Pace,
    pub budget: Budget,
    /// No pooler is in between, so the session is ours: settings stay, and statements can be prepared.
    pub direct: bool,
    prepared: HashMap<&'static str, String>,
    suspended: HashMap<&'static str, Suspension>,
    pub poll_began: Instant,
    /// Each is a transaction on the server.
    pub round_trips: u64,
}

/// What one SQL command in a batch does for the statement at an index.
#[derive(Clone, Copy)]
enum Step {
    Set,
    Deallocate(usize),
    Prepare(usize),
    Run(usize),
}

impl Runner {
    /// Also gives the server's version number.
    pub async fn connect(
        target: &Target,
        pace: Pace,
        attempt: &Attempt,
        budget: Budget,
    ) -> Result<(Runner, u32), Failure> {
        let mut runner = Runner {
            connection: Connection::open(target, attempt).await?,
            pace,
            budget,
            direct: false,
            prepared: HashMap::new(),
            suspended: HashMap::new(),
            poll_began: Instant::now(),
            round_trips: 0,
        };
        let hello = Statement::rare("hello", "SELECT pg_backend_pid(), current_setting('server_version_num')");
        let (pid, version): (Pid, u32) = (runner.run(&[&hello]).await?)
            .essential(&hello, |row| Ok((row.get(0)?, row.get(1)?)))
            .map_err(|failure| runner.failure(failure))?;
        if runner.connection.announced_pid == Some(pid) {
            runner.configure_session().await?;
        }
        Ok((runner, version))
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.connection.address
    }

    pub fn failure(&self, failure: Failure) -> Failure {
        Failure { address: self.address(), ..failure }
    }

    async fn configure_session(&mut self) -> Result<(), Failure> {
        // A role's default of SERIALIZABLE would fail every poll of a standby.
        let mut sql = "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY".to_owned();
        for (name, value) in self.pace.settings() {
            let _ = write!(sql, "; SET {name} = {value}");
        }
        match self.connection.run(sql).await.1 {
            Some(QueryError::Broken(failure)) => return Err(self.failure(failure)),
            error => self.direct = error.is_none(),
        }
        Ok(())
    }

    pub async fn begin_poll(&mut self, pace: Pace) -> Result<(), Failure> {
        self.poll_began = Instant::now();
        if std::mem::replace(&mut self.pace, pace) != pace && self.direct {
            self.configure_session().await?;
        }
        Ok(())
    }

    pub async fn run(&mut self, statements: &[&Statement]) -> Result<Answers, Failure> {
        let mut answers = Answers::default();
        let mut rest = Vec::with_capacity(statements.len());
        for statement in statements {
            self.suspended.retain(|name, suspension| {
                *name != statement.name || !statement.routine || suspension.sql == statement.sql
            });
            let is_waiting = |suspension: &&Suspension| {
                !self.pace.is_due(
                    Some(suspension.since),
                    suspension.polls,
                    Duration::from_secs(suspension.polls.max(300).into()),
                )
            };
            match self.suspended.get(statement.name).filter(is_waiting) {
                Some(suspension) => answers.0.push((statement.name, Err(suspension.miss.clone()))),
                None => rest.push(*statement),
            }
        }
        while !rest.is_empty() && self.has_time() {
            let done = self.round_trip(&rest, &mut answers).await?;
            rest.drain(..done);
        }
        Ok(answers)
    }

    /// As `run`, at the budget's expense. `None` if that does not allow it now.
    pub async fn run_costly(&mut self, lookup: Costly, statements: &[&Statement]) -> Result<Option<Answers>, Failure> {
        let began = Instant::now();
        if !self.budget.allows(lookup, began) || !self.has_time() {
            return Ok(None);
        }
        self.budget.begin(lookup, self.pace.timeout, began);
        let stopwatch = evidence::stopwatch_statement();
        let answers = self.run(&[statements, &[&stopwatch]].concat()).await?;
        let succeeded = statements.iter().all(|statement| answers.rows(statement).is_ok());
        let on_server = answers.one(&stopwatch, |row| row.get(0)).ok().filter(|_| succeeded);
        let cost = on_server.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::MAX);
        self.budget.end(lookup, cost.min(began.elapsed()), succeeded, Instant::now());
        Ok(Some(answers))
    }

    /// One more statement can take 0.4 of the timeout, and must still fit.
    fn has_time(&self) -> bool {
        self.poll_began.elapsed() < self.pace.timeout / 2
    }

    /// Returns how many of the statements now have an answer, which is at least one.
    async fn round_trip(&mut self, statements: &[&Statement], answers: &mut Answers) -> Result<usize, Failure> {
        self.round_trips += 1;
        let (sql, steps) = self.compose(statements);
        let (results, error) = self.connection.run(sql).await;
        let failed = steps.get(results.len()).copied();
        for (step, rows) in steps.into_iter().zip(results) {
            match step {
                Step::Set => {}
                Step::Deallocate(index) => drop(self.prepared.remove(statements[index].name)),
                Step::Prepare(index) => {
                    drop(self.prepared.insert(statements[index].name, statements[index].sql.to_string()))
                }
                Step::Run(index) => {
                    self.suspended.remove(statements[index].name);
                    answers.0.push((statements[index].name, Ok(rows)));
                }
            }
        }
        match (error, failed) {
            (None, _) => Ok(statements.len()),
            (Some(QueryError::Broken(failure)), _) => Err(self.failure(failure)),
            (Some(QueryError::Statement(error)), Some(Step::Prepare(index) | Step::Run(index)))
                if !lost_state(&error) =>
            {
                answers.0.push((statements[index].name, Err(self.suspend(statements[index], &error))));
                Ok(index + 1)
            }
            (Some(QueryError::Statement(error)), _) => {
                Err(self.failure(Failure::new(NodeState::Unreachable, format!("cannot run statements: {error}"))))
            }
        }
    }

    fn compose(&self, statements: &[&Statement]) -> (String, Vec<Step>) {
        let (mut sql, mut steps) = (String::from("/* pgxact-exporter */"), Vec::new());
        let mut add = |step, command: std::fmt::Arguments<'_>| {
            let _ = write!(sql, " {command};");
            steps.push(step);
        };
        if !self.direct {
            add(Step::Set, format_args!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"));
            for (name, value) in self.pace.settings() {
                add(Step::Set, format_args!("SET LOCAL {name} = {value}"));
            }
        }
        for (index, Statement { name, sql, routine, arguments }) in statements.iter().enumerate() {
            if !(self.direct && *routine) {
                let fill =
                    |sql: String, (argument, number): (&String, u32)| sql.replace(&format!("${number}"), argument);
                add(Step::Run(index), format_args!("{}", arguments.iter().zip(1..).fold(sql.to_string(), fill)));
                continue;
            }
            let prepared = self.prepared.get(name);
            if prepared.is_none_or(|prepared| prepared != sql) {
                if prepared.is_some() {
                    add(Step::Deallocate(index), format_args!("DEALLOCATE pgxact_{name}"));
                }
                add(Step::Prepare(index), format_args!("PREPARE pgxact_{name} AS {sql}"));
            }
            match arguments.join(", ") {
                none if none.is_empty() => add(Step::Run(index), format_args!("EXECUTE pgxact_{name}")),
                arguments => add(Step::Run(index), format_args!("EXECUTE pgxact_{name}({arguments})")),
            }
        }
        (sql, steps)
    }

    fn suspend(&mut self, Statement { name, sql, .. }: &Statement, error: &ServerError) -> Miss {
        let (status, first_pause, remedy) = match error.code.as_str() {
            "42501" => (Status::Denied, 10, "; GRANT EXECUTE on it to the exporter's role"),
            "0A000" | "42883" | "42703" | "42P01" | "42704" => (Status::Unsupported, 10, ""),
            // As Aurora refuses to give a WAL position. Only a restart can change that.
            "55000" if error.message.contains("wal_level") => (Status::Unsupported, RARELY, ""),
            _ => (Status::Failed, 1, ""),
        };
        let gap = Gap::new(status, format!("the {name} statement failed: {error}{remedy}"));
        let miss = Miss { gap, timed_out: matches!(error.code.as_str(), "57014" | "55P03") };
        let polls =
            self.suspended.get(name).map_or(first_pause, |suspension| (suspension.polls * 2).min(60).max(first_pause));
        self.suspended
            .insert(name, Suspension { miss: miss.clone(), sql: sql.to_string(), since: Instant::now(), polls });
        miss
    }
}

/// A prepared statement is missing or already there, so the session is not the one that we set up.
fn lost_state(error: &ServerError) -> bool {
    matches!(error.code.as_str(), "26000" | "42P05")
}
