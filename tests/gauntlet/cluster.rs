//! A primary under a light load, two standbys and a subscriber.

use lab::{Exporter, Node, Process, Signal, config_for, until};

/// Minutes become seconds, or a little more.
const THRESHOLDS: &str = "poll_interval=250ms resolve_after=1s blind_after=20s overflow_warn_after=3s overflow_page_after=5s \
    standby_blocked_after=4s lock_after=3s lock_page_after=5s commit_wait_after=4s walsender_warn_after=5s \
    walsender_page_after=10s transaction_warn_after=8s horizon_after=5s horizon_dead_rows=2000 contention_after=6s";
const SETTINGS: &str = "max_standby_streaming_delay = -1\nwal_keep_size = 256MB";
const LOAD: &str =
    "\\set id random(1, 100)\nBEGIN;\nSAVEPOINT s;\nUPDATE accounts SET n = n + 1 WHERE id = :id;\nCOMMIT;";

pub struct Cluster {
    load: Option<Process>,
    pub exporter: Exporter,
    pub subscriber: Node,
    /// The primary is first.
    pub nodes: Vec<Node>,
}

fn config(nodes: &[Node], subscriber: &Node) -> String {
    let other =
        format!("[[cluster]]\nname = 'search'\nnode = [{{ name = 'subscriber', dsn = '{}' }}]\n", subscriber.dsn());
    config_for(&nodes.iter().collect::<Vec<_>>(), THRESHOLDS) + &other
}

impl Cluster {
    pub fn start(major: u32) -> Cluster {
        let (mut first, subscriber) = (Node::publisher(major), Node::primary(major));
        first.name = "a".into();
        first.configure(SETTINGS).reload();
        first.session("schema").run(
            "CREATE TABLE accounts (id int PRIMARY KEY, n int); INSERT INTO accounts SELECT generate_series(1, 100), 0; \
             CREATE TABLE rows AS SELECT generate_series(1, 30000) i",
        );
        subscriber.run("ALTER TABLE t ADD PRIMARY KEY (i)");
        subscriber.subscribe(&first, "feed", "");
        subscriber.wait_until_synced();
        let (second, third) = (first.standby("b"), first.standby("c"));
        let nodes = vec![first, second, third];
        let exporter = Exporter::with_config(&config(&nodes, &subscriber));
        let mut cluster = Cluster { load: None, exporter, subscriber, nodes };
        cluster.settle();
        cluster
    }

    pub fn primary(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn reconfigure(&self) {
        self.exporter.folder.write("config.toml", config(&self.nodes, &self.subscriber));
        self.exporter.process.signal(Signal::SIGHUP);
        self.exporter.until("the reload", |metrics| metrics.select("up").len() == self.nodes.len() + 1);
    }

    /// Takes effect at the standby's next start or reload.
    pub fn point(&self, standby: usize, port: u16) {
        let node = &self.nodes[standby];
        let setting =
            format!("primary_conninfo = 'host=127.0.0.1 port={port} user=postgres application_name={}'\n", node.name);
        node.folder.write("data/postgresql.auto.conf", setting);
    }

    /// Waits until everything streams, is under load, and has no finding.
    pub fn settle(&mut self) {
        if self.load.as_mut().is_none_or(|load| load.exit_status().is_some()) {
            self.load = Some(self.primary().pgbench_with(&["-c", "2", "-R", "20", "-T", "600"], LOAD));
        }
        let all_stream = format!("count(*) = {} FROM pg_stat_replication WHERE state = 'streaming'", self.nodes.len());
        until("streaming", || self.primary().holds(&all_stream));
        self.nodes[1..].iter().for_each(|standby| self.primary().wait_for_replay(standby));
        self.exporter.until("every node", |metrics| metrics.select("up").iter().all(|(_, up)| *up == 1.0));
        self.exporter.after_polls(2);
        self.exporter.until_clear();
    }
}
