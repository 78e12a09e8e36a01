use afs_core::Kind;

use super::*;
use crate::testing::shop;
use crate::{Denormalization, PartitionScheme, partition, read_statement};

const QUERY: &str = "SELECT id FROM sale WHERE shop_id = $1";

fn draft(setup: &[impl ToString], query: Option<&str>) -> Draft {
    let mut draft = Draft::default();
    draft.setup = setup.iter().map(ToString::to_string).collect();
    draft.query = query.map(str::to_owned);
    draft
}

fn gate_for(sql: &str, draft: &Draft) -> Result<Proposal> {
    gate(draft, &read_statement(sql).unwrap().statement, &shop())
}

/// Gates a setup, and checks that what it prints is read back as the same changes.
fn allowed(setup: &[impl ToString]) -> Proposal {
    let proposal = gate_for(QUERY, &draft(setup, None)).unwrap();
    let again = gate_for(QUERY, &draft(&proposal.setup, None)).unwrap();
    assert_eq!((&again.changes, &again.undo), (&proposal.changes, &proposal.undo));
    proposal
}

fn refusal(sql: &str, draft: &Draft) -> String {
    let error = gate_for(sql, draft).expect_err(&format!("{draft:?}"));
    assert_eq!(error.kind(), ErrorKind::Refused);
    error.message().to_owned()
}

#[test]
fn an_index_is_printed_to_build_concurrently() {
    let proposal = allowed(&["create index on SALE (shop_id, \"day\");"]);
    assert_eq!(
        proposal.setup,
        ["CREATE INDEX CONCURRENTLY sale_shop_id_day_idx ON public.sale (shop_id, day)"]
    );
    assert_eq!(proposal.undo, ["DROP INDEX CONCURRENTLY IF EXISTS public.sale_shop_id_day_idx"]);
    assert_eq!((proposal.kind, proposal.warnings.len()), (Some(Kind::CompositeIndex), 0));
    assert_eq!(crate::describe(&proposal.changes[0]), "sale (shop_id, day)");
}

#[test]
fn a_no_break_space_is_named() {
    let message = refusal(QUERY, &draft(&["CREATE\u{a0}INDEX ON sale (shop_id)"], None));
    assert!(message.contains("typographic"), "{message}");
}

#[test]
fn every_part_of_an_index_is_kept() {
    let proposal =
        allowed(&["CREATE INDEX IF NOT EXISTS i ON sale USING btree (((lower(code))) COLLATE \"C\" \
        text_pattern_ops DESC NULLS LAST, (id + 1) ASC NULLS FIRST) INCLUDE (day) WITH (fillfactor = 90) \
        WHERE (id > 0) -- why"]);
    assert_eq!(
        proposal.setup,
        [
            "CREATE INDEX CONCURRENTLY i ON public.sale (lower(code) COLLATE \"C\" text_pattern_ops DESC NULLS LAST, \
          (id + 1) NULLS FIRST) INCLUDE (day) WITH (fillfactor = 90) WHERE id > 0"
        ]
    );
}

#[test]
fn a_partitioned_index_is_one_change_built_in_pieces() {
    let proposal = allowed(&["CREATE INDEX CONCURRENTLY ON visit (id)"]);
    assert_eq!(
        proposal.setup,
        [
            "CREATE INDEX visit_id_idx ON ONLY public.visit (id)",
            "CREATE INDEX CONCURRENTLY visit_old_id_idx ON public.visit_old (id)",
            "ALTER INDEX public.visit_id_idx ATTACH PARTITION public.visit_old_id_idx",
            "CREATE INDEX visit_new_id_idx ON ONLY public.visit_new (id)",
            "CREATE INDEX CONCURRENTLY visit_new_a_id_idx ON public.visit_new_a (id)",
            "ALTER INDEX public.visit_new_id_idx ATTACH PARTITION public.visit_new_a_id_idx",
            "ALTER INDEX public.visit_id_idx ATTACH PARTITION public.visit_new_id_idx",
        ]
    );
    assert_eq!((proposal.steps(), &*proposal.undo[1]), (1, "DROP INDEX IF EXISTS public.visit_id_idx"));
    assert!(refusal(QUERY, &draft(&proposal.setup[..3], None)).contains("no part on public.visit_new"));
}

#[test]
fn statistics_are_followed_by_one_analyze() {
    let proposal = allowed(&[
        "ANALYZE sale; CREATE STATISTICS (mcv) ON id, day FROM sale",
        "ALTER TABLE sale ALTER code SET STATISTICS 900",
    ]);
    assert_eq!(
        proposal.setup,
        [
            "CREATE STATISTICS public.sale_id_day_stat (mcv) ON id, day FROM public.sale",
            "ALTER TABLE public.sale ALTER COLUMN code SET STATISTICS 900",
            "ANALYZE public.sale",
        ]
    );
    assert_eq!(proposal.undo[0], "ALTER TABLE public.sale ALTER COLUMN code SET STATISTICS -1");
}

#[test]
fn a_set_in_the_setup_becomes_a_setting() {
    let proposal = gate_for(QUERY, &draft(&["SET LOCAL Work_Mem TO '32MB'"], None)).unwrap();
    assert_eq!((proposal.kind, proposal.settings["work_mem"].as_str()), (Some(Kind::Settings), "32MB"));
    assert!(proposal.setup.is_empty());
}

#[test]
fn a_proposal_may_fill_and_index_what_it_made() {
    let view = allowed(&[
        "CREATE MATERIALIZED VIEW totals (a, n) AS SELECT shop_id, count(*) FROM sale GROUP BY 1 WITH NO DATA",
        "CREATE UNIQUE INDEX ON totals (a); REFRESH MATERIALIZED VIEW totals",
    ]);
    assert_eq!(view.kind, Some(Kind::MaterializedView));
    assert!(view.warnings[0].contains("REFRESH MATERIALIZED VIEW public.totals"));
    let column = allowed(&["ALTER TABLE sale ADD twice int", "UPDATE sale s SET twice = 2 * s.id"]);
    assert_eq!(column.undo, ["BEGIN;\nALTER TABLE public.sale DROP COLUMN twice;\nCOMMIT"]);
}

#[test]
fn migrations_pass_only_exactly_as_printed() {
    let catalog = shop();
    let (sale, shop) = (&catalog.tables[0], &catalog.tables[1]);
    let bounds =
        PartitionScheme::Range(["2024-01-01", "2025-01-01", "2026-01-01"].map(String::from).to_vec());
    let copies =
        Denormalization::new(sale.name.clone(), shop.name.clone(), vec![("shop_id".into(), "id".into())]);
    for (setup, kind) in [
        (partition(&catalog, sale, "day", &bounds).unwrap().setup, Kind::Partitioning),
        (copies.copy("note", "shop_note", "text", None).unwrap().setup(), Kind::Denormalization),
    ] {
        assert_eq!(allowed(&setup).kind, Some(kind));
        let altered: Vec<_> =
            setup.iter().map(|sql| sql.replace("BEGIN\n", "BEGIN\nDROP TABLE shop;\n")).collect();
        assert!(refusal(QUERY, &draft(&altered, None)).contains("is not allowed"));
    }
}

#[test]
fn whatever_is_not_listed_is_refused_by_name() {
    for (setup, name) in [
        ("DROP TABLE sale", "DROP TABLE is not"),
        ("drop index sale_pkey", "DROP INDEX is not"),
        ("TRUNCATE sale", "TRUNCATE is not"),
        ("GRANT ALL ON sale TO public", "GRANT is not"),
        ("ALTER SYSTEM SET work_mem = '1GB'", "ALTER SYSTEM is not"),
        ("COPY sale TO PROGRAM 'true'", "COPY ... PROGRAM is not"),
        ("SET session_replication_role = replica", "SET session_replication_role is not"),
        ("SET ROLE postgres", "SET role is not"),
        ("DO $$ BEGIN DROP TABLE sale; END $$", "a DO block is not"),
        (
            "CREATE OR REPLACE FUNCTION f() RETURNS void AS 'DROP TABLE sale' LANGUAGE sql",
            "CREATE FUNCTION is not",
        ),
        ("CREATE INDEX ON sale (id); /* x */ DROP TABLE shop", "DROP TABLE is not"),
        ("CREATE INDEX ON sale (id) \\gexec", "psql command"),
        ("CREATE UNIQUE INDEX ON sale (code)", "CREATE UNIQUE INDEX is not"),
        ("CREATE INDEX ON sale (purge(id))", "function purge"),
        ("CREATE INDEX ON nowhere (id)", "nowhere is not among"),
        ("CREATE EXTENSION dblink", "CREATE EXTENSION is not"),
        ("ALTER TABLE sale ALTER id SET STATISTICS 5, DROP note", "ALTER TABLE ... DROP is not"),
        ("ALTER TABLE sale ADD CHECK (id > 0)", "ALTER TABLE is not"),
        ("ALTER TABLE sale ADD n int; UPDATE sale SET n = 1, note = ''", "UPDATE is not"),
        ("ALTER TABLE sale ADD n int; UPDATE sale SET n = 1, (spec['a'], note) = ('1', '')", "UPDATE is not"),
        ("ALTER TABLE sale ADD n int; UPDATE sale AS set SET note = '', n = 1", "UPDATE is not"),
        ("ALTER TABLE sale ADD n int; UPDATE sale SET n = sale.where, note = ''", "UPDATE is not"),
        ("ALTER TABLE sale ADD n bigserial", "ALTER TABLE is not"),
        ("DELETE FROM sale", "DELETE is not"),
        ("SELECT purge()", "function purge"),
        ("CREATE MATERIALIZED VIEW v AS WITH d AS (DELETE FROM sale RETURNING 1) TABLE d", "DELETE is not"),
        ("REFRESH MATERIALIZED VIEW theirs", "REFRESH is not"),
        ("VACUUM FULL sale", "VACUUM is not"),
        ("-- nothing", "changes nothing"),
    ] {
        let message = refusal(QUERY, &draft(&[setup], None));
        assert!(message.contains(name), "{setup}: {message}");
    }
}

#[test]
fn a_rewrite_may_do_no_more_than_the_statement() {
    let none: &[&str] = &[];
    for (query, name) in [
        ("SELECT 1; DROP TABLE sale", "second statement: DROP TABLE"),
        ("TRUNCATE sale", "TRUNCATE is not"),
        ("DELETE FROM sale", "DELETE on sale"),
        ("WITH gone AS (UPDATE ONLY shop s SET id = 0) SELECT 1", "UPDATE on shop"),
        ("SELECT id FROM sale FOR UPDATE", "FOR UPDATE"),
        ("SELECT id INTO copy FROM sale", "SELECT INTO"),
        ("SELECT id AS merge INTO copy FROM sale", "SELECT INTO"),
        (
            "WITH d AS (WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT n FROM r) CYCLE n SET c USING key \
             DELETE FROM sale) SELECT 1",
            "DELETE on sale",
        ),
        ("SELECT pg_catalog.\"set_config\"('role', 'x', false)", "function set_config"),
        ("SELECT (id).purge FROM sale", "function purge"),
        ("SELECT $2", "uses $2"),
    ] {
        let message = refusal(QUERY, &draft(none, Some(query)));
        assert!(message.contains(name), "{query}: {message}");
    }
    let write = "DELETE FROM sale WHERE purge(id)";
    assert!(gate_for(write, &draft(none, Some("delete from public.sale where PURGE( id );"))).is_ok());
    assert!(refusal(write, &draft(none, Some("DELETE FROM shop"))).contains("DELETE on shop"));
    assert!(refusal(write, &draft(none, Some("DELETE FROM sale WHERE purge(0)"))).contains("purge"));
}

#[test]
fn indexes_that_can_refuse_rows_are_warned_of() {
    let warnings = |key: &str| allowed(&[format!("CREATE INDEX ON sale {key}")]).warnings.join(" ");
    assert!(warnings("(note)").contains("2,700 bytes"));
    assert!(warnings("((spec ->> 'k'))").contains("2,700 bytes"));
    assert_eq!(
        warnings("(((spec ->> 'k')::int))"),
        "The index would refuse a row for which (spec ->> 'k')::int cannot be computed."
    );
    for safe in ["(lower(code::text))", "(md5(note))", "USING hash (note)", "USING gin (spec)"] {
        assert_eq!(warnings(safe), "", "{safe}");
    }
    let hot = gate_for("UPDATE sale SET day = NULL", &draft(&["CREATE INDEX ON sale (day)"], None)).unwrap();
    assert!(hot.warnings[0].contains("updates day"));
}

fn gate_on_duckdb(setup: &[impl ToString]) -> Result<Proposal> {
    let mut catalog = shop();
    catalog.engine = Engine::DuckDb;
    gate(&draft(setup, None), &read_statement(QUERY).unwrap().statement, &catalog)
}

#[test]
fn duckdb_takes_a_summary_table_and_its_own_settings() {
    let proposal = gate_on_duckdb(&[
        "CREATE TABLE IF NOT EXISTS totals (shop, n) AS SELECT shop_id, count(*) FROM sale GROUP BY 1",
        "SET GLOBAL disabled_optimizers = 'join_order,top_n'",
    ])
    .unwrap();
    assert_eq!(proposal.kind, Some(Kind::MaterializedView));
    assert_eq!(proposal.undo, ["DROP TABLE IF EXISTS public.totals"]);
    assert_eq!(proposal.settings["disabled_optimizers"], "join_order,top_n");
    assert_eq!(gate_on_duckdb(&proposal.setup).unwrap().changes, proposal.changes);
    assert!(crate::refresh(&proposal.changes)[0].starts_with("CREATE OR REPLACE TABLE public.totals AS"));
}

#[test]
fn duckdb_refuses_what_changes_answers_or_is_not_its_own() {
    for sql in [
        "SET enable_external_access = true",
        "SET preserve_insertion_order = false",
        "SET integer_division = true",
        "SET default_null_order = 'nulls_first'",
        "SET work_mem = '64MB'",
        "CREATE OR REPLACE TABLE sale AS SELECT 1",
        "CREATE TABLE totals (n int)",
        "CREATE TABLE totals AS SELECT purge()",
        "CREATE MATERIALIZED VIEW totals AS SELECT 1",
        "CREATE INDEX ON sale (day)",
        "COPY sale TO 'sale.csv'",
        "INSTALL httpfs",
    ] {
        assert_eq!(gate_on_duckdb(&[sql]).expect_err(sql).kind(), ErrorKind::Refused);
    }
    assert!(gate_for(QUERY, &draft(&["SET threads = 1"], None)).is_err());
}

#[test]
fn another_programs_statement_stays_on_the_fork() {
    for call in ["pg_stat_file('a')", "pg_stat_statements_reset()", "ts_stat('a')", r#"U&"l\006fwer"('a')"#] {
        assert!(crate::check_stays_on_fork(&format!("SELECT {call}")).is_err(), "{call}");
    }
    crate::check_stays_on_fork("SELECT ts_status, nextval('a') FROM sale").unwrap();
}
