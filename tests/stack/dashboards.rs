use lab::{Exporter, Node, Prometheus, dashboards, newest};

#[test]
fn from_17_every_query_returns_data_from_whole_scrapes() {
    every_query_returns_data_in_some_incident_and_two_exporters_double_nothing(Prometheus::static_targets);
}

#[test]
fn from_17_every_query_returns_data_from_one_target_per_cluster() {
    every_query_returns_data_in_some_incident_and_two_exporters_double_nothing(Prometheus::discovered_targets);
}

fn every_query_returns_data_in_some_incident_and_two_exporters_double_nothing(targets: fn(&[&Exporter]) -> String) {
    let mut primary = Node::primary_with(newest(), "max_slot_wal_keep_size = 1GB\nlogical_decoding_work_mem = 64kB");
    let standby = primary.standby("standby");
    primary.logical_slot("cdc");
    let _consumer = primary.unconfirming_consumer("cdc");
    let thresholds = "overflow_warn_after=1s overflow_page_after=6s walsender_warn_after=3s blind_after=1s transaction_warn_after=2s";
    let exporters = [(); 2].map(|()| Exporter::watch(&[&primary, &standby], thresholds));
    let prometheus = Prometheus::start("prometheus", &targets(&exporters.each_ref()), None);
    let start = prometheus.until("count(count_over_time(pgxact_up[1m]) > 2) == 4")[0]["value"][0].to_string();

    let _batch = primary.overflow();
    primary.run("INSERT INTO t SELECT generate_series(1, 5000)");
    prometheus.until("count(count_over_time(pgxact_finding{severity='critical'}[1m]) > 2) == 2");
    let results = |query: &dashboards::Query| {
        let end = prometheus.query("vector(1)")[0]["value"][0].to_string();
        let parameters = [("query", &*query.expression), ("start", &start), ("end", &end), ("step", dashboards::STEP)];
        prometheus.api("query_range", &parameters)["result"].as_array().unwrap().clone()
    };
    primary.crash();
    standby.promote();
    prometheus.until("count_over_time(pgxact_finding{kind='node_down'}[1m]) > 3 and on () pgxact_node_info{pg_node='standby', role='primary'}");

    let mut empty = Vec::new();
    for query in dashboards::queries() {
        let results = results(&query);
        // A variable's selector is not aggregated; Grafana takes the distinct values of one label.
        let is_selector = !query.expression.contains('(');
        assert!(is_selector || results.iter().all(|series| series["metric"]["instance"].is_null()), "{query:?}");
        empty.extend(results.is_empty().then_some(query));
    }
    assert!(empty.is_empty(), "{empty:#?}");
}
