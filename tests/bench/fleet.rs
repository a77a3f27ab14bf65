//! One process with many nodes, over ten real servers.

use std::time::{Duration, Instant};

use lab::{Exporter, Metrics, Node, cpu_time};

use crate::peers::timed_scrape;
use crate::{Samples, mebibytes, milliseconds};

/// More polls than a history has points.
const WARM_UP: Duration = Duration::from_secs(135);
const SCRAPES: u32 = 8;

pub fn run() {
    let servers = [(); 10].map(|()| Node::primary_with(18, "max_connections = 130"));
    let _work = servers.each_ref().map(|server| {
        server.run("INSERT INTO t VALUES (0)");
        server.logical_slot("cdc");
        (server.consumer("cdc"), server.pgbench_with(&["-R", "5", "-T", "900"], "UPDATE t SET i = i + 1;"))
    });
    println!(
        "| Nodes | Series | Memory, MiB | CPU, % of a core | Polls on time | Failed polls | Scrape, ms |\n|---|---|---|---|---|---|---|"
    );
    let exporters = [100, 1_000].map(|nodes| {
        let cluster = |number: usize| {
            format!(
                "[[cluster]]\nname = 'c{number}'\nnode = [{{ name = 'n', dsn = '{}' }}]\n",
                servers[number % 10].dsn()
            )
        };
        (nodes, Exporter::storing(&(0..nodes).map(cluster).collect::<String>()))
    });
    std::thread::sleep(WARM_UP);
    // Parsed afterwards, so as not to take a core from what is measured.
    let totals = |text: String| {
        let metrics = Metrics::parse(text);
        let sum = |name| metrics.select(name).iter().map(|(_, value)| value).sum::<f64>();
        (metrics.series.len(), ["polls_total", "polls_late_total", "poll_failures_total"].map(sum))
    };
    let fetch = || exporters.each_ref().map(|(_, exporter)| exporter.get("/metrics").1);
    let before = fetch();
    let mut samples: [[Samples; 3]; 2] = Default::default();
    for _ in 0..SCRAPES {
        let (began, used) =
            (Instant::now(), exporters.each_ref().map(|(_, exporter)| cpu_time(exporter.process.pid())));
        for ((_, exporter), [.., scrape]) in exporters.iter().zip(&mut samples) {
            std::thread::sleep(Duration::from_millis(7_500));
            scrape.0.push(milliseconds(timed_scrape(&exporter.port)));
        }
        for (((_, exporter), [memory, cpu, _]), used) in exporters.iter().zip(&mut samples).zip(used) {
            cpu.0.push(100.0 * (cpu_time(exporter.process.pid()) - used).div_duration_f64(began.elapsed()));
            memory.0.push(mebibytes(&exporter.process));
        }
    }
    let after = fetch();
    let ends = before.map(totals).into_iter().zip(after.map(totals));
    for (((nodes, _), [memory, cpu, scrape]), ((_, before), (series, after))) in exporters.iter().zip(samples).zip(ends)
    {
        let [polls, late, failed] = [0, 1, 2].map(|index| after[index] - before[index]);
        println!(
            "| {nodes} | {series} | {memory:.1} | {cpu:.1} | {:.3}% of {polls} | {failed} | {scrape:.1} |",
            100.0 * (1.0 - late / polls)
        );
    }
}

/// The exporter's own work for a poll must not grow with the cluster. No ten servers could take 10,000 connections, so
/// the nodes refuse theirs.
pub fn one_cluster() {
    println!("| Nodes in one cluster | Own CPU, µs a poll |\n|---|---|");
    let nowhere = lab::Port::claim();
    for nodes in [1_000, 10_000] {
        let list: String =
            (0..nodes).map(|n| format!("{{ name = 'n{n}', dsn = 'host=127.0.0.1 port={nowhere}' }},")).collect();
        let exporter = Exporter::with_config(&format!("[[cluster]]\nname = 'c'\nnode = [{list}]"));
        let polls = || exporter.metrics().select("polls_total").iter().map(|(_, polls)| polls).sum::<f64>();
        std::thread::sleep(Duration::from_secs(10));
        let (before, used) = (polls(), cpu_time(exporter.process.pid()));
        std::thread::sleep(Duration::from_secs(20));
        let used = cpu_time(exporter.process.pid()) - used;
        println!("| {nodes} | {:.0} |", used.as_secs_f64() * 1e6 / (polls() - before));
    }
}
