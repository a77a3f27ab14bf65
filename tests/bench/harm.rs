//! How soon an overflow shows, and whether being watched slows a server.

use std::time::{Duration, Instant};

use lab::{Exporter, Node, Output, config_for};

use crate::{Samples, milliseconds};

pub fn delay() {
    println!("| PostgreSQL | Polls until an overflow shows | Milliseconds |\n|---|---|---|");
    for major in [13, 15, 18] {
        let primary = Node::primary(major);
        let _load = primary.pgbench_with(&["-R", "500", "-T", "120"], "INSERT INTO t VALUES (1);");
        let exporter = Exporter::with_config(&config_for(&[&primary], "poll_interval=1s"));
        let (mut polls, mut time) = (Samples::default(), Samples::default());
        for trial in 0..10 {
            exporter.until_value("subxact_overflowed", 0.0);
            std::thread::sleep(Duration::from_millis(trial * 100));
            let (before, began) = (exporter.metrics().value("polls_total"), Instant::now());
            let _batch = primary.overflow();
            polls.0.push(exporter.until_value("subxact_overflowed", 1.0).value("polls_total") - before);
            time.0.push(milliseconds(began.elapsed()));
        }
        println!("| {major} | {polls} | {time} |");
    }
}

pub fn pgbench() {
    let primary = Node::primary_with(18, "shared_buffers = 128MB\nmax_connections = 100\nlog_temp_files = 0");
    primary.create_pgbench_tables();
    let throughput = || {
        let report =
            Output::of(primary.program("pgbench").args(["-N", "-c", "64", "-T", "10", &primary.dsn_as("app")])).stdout;
        report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse::<f64>().unwrap()
    };
    throughput();
    let (mut samples, mut cost): ([Samples; 2], Samples) = Default::default();
    // Each goes first equally often, so that drift favours neither.
    for watched in [false, true, true, false].repeat(3) {
        let exporter = watched.then(|| Exporter::watch(&[&primary], "poll_interval=1s"));
        let cpu = || primary.exporter_backends().into_iter().map(lab::cpu_time).sum::<Duration>();
        let (before, began) = (cpu(), Instant::now());
        samples[usize::from(watched)].0.push(throughput());
        cost.0.extend(exporter.as_ref().map(|_| milliseconds(cpu() - before) * 60.0 / began.elapsed().as_secs_f64()));
    }
    let files = primary.log().matches(" pgxact LOG:  temporary file").count();
    println!(
        "| pgbench -N, 64 clients | Transactions a second | Our backend's CPU, ms/min | Temporary files |\n|---|---|---|---|"
    );
    println!("| Alone | {} | | |\n| Watched | {} | {cost} | {files} |", samples[0], samples[1]);
}
