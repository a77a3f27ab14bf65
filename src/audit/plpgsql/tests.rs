//! The classifier on text alone. tests/postgres/audit.rs checks it against the ids that a server gives out.

use proptest::prelude::*;

use super::Likelihood::{Maybe, No, Yes};
use super::*;

const WRITE: &str = "INSERT INTO t VALUES (1);";

fn guarded(statements: &str) -> String {
    format!("BEGIN {statements} EXCEPTION WHEN others THEN NULL; END;")
}

fn looped(statements: &str) -> String {
    format!("FOR i IN 1..n LOOP {statements} END LOOP;")
}

fn function(name: &str, statements: &str) -> Function {
    let (schema, name) = name.split_once('.').unwrap_or(("public", name));
    let body = Body::plpgsql(&format!("BEGIN {statements} END")).unwrap_or_else(|| panic!("{statements}"));
    Function { schema: schema.into(), name: name.into(), body, is_row_trigger: false }
}

fn verdict_on_first(functions: &[Function]) -> Likelihood {
    hazards(functions)[0].map_or(No, |hazard| hazard.source.likelihood)
}

#[track_caller]
fn assert_each(expected: Likelihood, bodies: &[&str], wrap: impl Fn(&str) -> String) {
    for body in bodies {
        let body = body.replace("BLOCK", &guarded(WRITE));
        assert_eq!(verdict_on_first(&[function("f", &wrap(&body))]), expected, "{body}");
    }
}

#[test]
fn every_way_to_write_counts() {
    let writes = [
        "update t set i = 1;",
        "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE;",
        "WITH gone AS (DELETE FROM t RETURNING i) SELECT count(*) INTO n FROM gone;",
        "WITH one AS (SELECT 1) UPDATE t SET i = 2;",
        "PERFORM FROM t FOR NO KEY UPDATE;",
        "n := (SELECT i FROM t FOR KEY SHARE);",
        "FOR r IN UPDATE t SET i = 1 RETURNING i LOOP NULL; END LOOP;",
        "RETURN QUERY DELETE FROM t RETURNING i;",
        "LOCK t;",
        "PERFORM lo_unlink(1);",
        "EXECUTE format('DROP TABLE %I', name);",
        "EXECUTE $q$SELECT 1 FROM $q$ || name || ' FOR UPDATE';",
        "CREATE FUNCTION g() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END;",
        "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b);",
    ];
    assert_each(Yes, &writes, |statement| looped(&guarded(statement)));
}

#[test]
fn what_only_looks_like_a_write_does_not() {
    let reads = [
        "SELECT (update), delete INTO a, b FROM t;",
        "comment := 'x'; truncate = 1; execute := 2; exception.code := 3;",
        "RAISE NOTICE 'INSERT INTO t'; -- DELETE FROM t;\n /* /* nested */ UPDATE t SET i = 1; */",
        r#"SELECT "insert" INTO n FROM t; s := $a$; $$ TRUNCATE t;$a$ || E'\'; DROP TABLE t;';"#,
        "s := substring(s FROM 1 FOR 2); PERFORM nextval('s');",
        "LOCK t IN SHARE MODE;",
        "EXECUTE format('SELECT count(*) FROM %I', name) INTO n USING 'INSERT INTO t';",
    ];
    assert_each(No, &reads, |statement| looped(&guarded(statement)));
}

#[test]
fn a_command_that_is_built_at_run_time_is_uncertain() {
    let commands = ["EXECUTE command;", "EXECUTE verb || ' SELECT 1';", "FOR r IN EXECUTE q LOOP NULL; END LOOP;"];
    assert_each(Maybe(Doubt::Dynamic), &commands, |statement| looped(&guarded(statement)));
}

#[test]
fn a_block_is_found_inside_any_construct() {
    let bodies = [
        "<<a>> LOOP <<b>> DECLARE x int := CASE WHEN y THEN 1 END; BEGIN BLOCK END b; EXIT a WHEN z; END LOOP a;",
        "WHILE (CASE WHEN a THEN b END) LOOP IF a THEN NULL; ELSIF b THEN NULL; ELSE BLOCK END IF; END LOOP;",
        "FOREACH x IN ARRAY xs LOOP CASE x WHEN 1, 2 THEN NULL; WHEN 3 THEN BLOCK END CASE; END LOOP;",
        "FOR r IN SELECT CASE WHEN a THEN 1 ELSE 2 END FROM t LOOP BLOCK CONTINUE; END LOOP;",
        "LOOP LOOP BLOCK EXIT; END LOOP; END LOOP;",
        "LOOP <<b>> BEGIN BLOCK EXIT b; END; END LOOP;",
        "LOOP BLOCK RETURN NEXT 1; RAISE NOTICE 'x'; END LOOP;",
        "FOR i IN 1..65 LOOP BLOCK END LOOP;",
        "FOR i IN 1..10 LOOP FOR j IN 1..10 LOOP BLOCK END LOOP; END LOOP;",
        "FOR i IN 1..10 * n LOOP BLOCK END LOOP;",
        "WHILE NOT done LOOP BLOCK IF x THEN done := true; END IF; END LOOP;",
        "WHILE NOT done OR more LOOP BLOCK done := true; END LOOP;",
    ];
    assert_each(Yes, &bodies, str::to_owned);
}

#[test]
fn a_loop_that_cannot_pile_ids_up_is_left_alone() {
    let bodies = [
        "FOR i IN 1..64 LOOP BLOCK END LOOP;",
        "FOR i IN REVERSE 1000..1 BY 100 LOOP BLOCK END LOOP;",
        "FOREACH x IN ARRAY ARRAY['a', 'b'] LOOP BLOCK END LOOP;",
        "FOR r IN SELECT * FROM t LIMIT 20 FOR UPDATE SKIP LOCKED LOOP BLOCK END LOOP;",
        "LOOP COMMIT; BLOCK END LOOP;",
        "LOOP IF x THEN BLOCK COMMIT; END IF; END LOOP;",
        "LOOP FOR i IN 1..50 LOOP BLOCK END LOOP; COMMIT AND CHAIN; END LOOP;",
        "LOOP BLOCK IF n % 20 = 0 THEN COMMIT; END IF; END LOOP;",
        "<<a>> LOOP LOOP BLOCK EXIT a; END LOOP; END LOOP;",
        "LOOP BLOCK done = true; EXIT WHEN done OR n > 5; END LOOP;",
        "LOOP INSERT INTO t VALUES (1); RAISE EXCEPTION 'EXCEPTION WHEN'; END LOOP;",
        "LOOP DECLARE n int := lo_create(0); BEGIN NULL; EXCEPTION WHEN others THEN NULL; END; END LOOP;",
    ];
    assert_each(No, &bodies, str::to_owned);
    assert_each(Maybe(Doubt::SomeCommits), &["BLOCK IF n % 1000 = 0 THEN COMMIT; END IF;"], looped);
}

#[test]
fn calls_are_followed_by_name_and_schema() {
    let verdict = |statements: &str| {
        verdict_on_first(&[
            function("f", statements),
            function("outer", "PERFORM a.guarded();"),
            function("a.guarded", &guarded("CALL \"Writes\"();")),
            function("b.guarded", "NULL;"),
            function("Writes", WRITE),
        ])
    };
    assert_eq!(verdict(&looped("x := OUTER(i);")), Yes);
    assert_eq!(verdict(&looped("PERFORM b.guarded(); INSERT INTO outer (i) VALUES (1);")), No);
    assert_eq!(verdict(&looped("PERFORM guarded();")), Maybe(Doubt::SharedName));
    let in_schema_b = function("b.f", &looped("PERFORM guarded();"));
    assert_eq!(verdict_on_first(&[in_schema_b, function("a.guarded", &guarded(WRITE)), function("b.guarded", "")]), No);
    assert_eq!(verdict("PERFORM outer(i) FROM t;"), Maybe(Doubt::RowCount));
    assert_eq!(verdict("PERFORM * FROM outer(1); SELECT outer(i) INTO x FROM t;"), No);
    assert_eq!(verdict(&guarded(&format!("{WRITE} PERFORM f();"))), No);
}

#[test]
fn lines_are_counted_through_comments_and_strings() {
    let body = format!("/*\n*/ s := '\n';\nLOOP\n{}\nEND LOOP;", guarded(WRITE));
    let hazard = hazards(&[function("f", &body)])[0].unwrap();
    assert_eq!((hazard.repeat, hazard.source.line), (Repeat::Loop { line: 4 }, 5));
}

#[test]
fn a_body_that_cannot_be_followed_is_refused_only_if_it_has_a_handler() {
    assert!(Body::plpgsql("#variable_conflict use_column\nBEGIN EXCEPTION WHEN others THEN END").is_some());
    assert!(Body::plpgsql("BEGIN LOOP").is_some());
    assert!(Body::plpgsql(&format!("BEGIN LOOP {}", guarded(WRITE))).is_none());
    assert!(Body::plpgsql(&("BEGIN ".repeat(100_000) + &guarded(WRITE))).is_none());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_text_makes_it_panic_or_hang(
        text in "((BEGIN|END|LOOP|IF|CASE|THEN|ELSE|WHEN|EXCEPTION|DECLARE|FOR|IN|EXIT|EXECUTE|CREATE|ATOMIC|LIMIT|BY|f|[01]|\\.\\.|[;;(),.<>='\"$#é\\[\\]]) ?){0,40}",
    ) {
        for body in [Body::plpgsql(&text), Body::plpgsql(&guarded(&text)), Some(Body::sql(&text))].into_iter().flatten() {
            hazards(&[Function { schema: "s".into(), name: "f".into(), body, is_row_trigger: true }]);
        }
    }
}
