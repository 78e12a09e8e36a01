//! What the index, settings and statistics proposers make of real plans. Nothing here is timed.

use std::time::Duration;

use afs_core::{
    Application, Call, Change, Database, Draft, Evidence, Gain, Kind, Measurement, Plan, Proposal,
    QueryExecutor, Trial, TrialStatus,
};
use afs_postgres::Postgres;
use afs_postgres::testing::TestDatabase;
use afs_sql::Mode;

const LIMIT: Duration = Duration::from_secs(60);

const SHOP: &str = r#"
    SELECT setseed(0.5);
    CREATE TYPE mood AS ENUM ('OPEN', 'DONE');
    CREATE TABLE buyer (id int PRIMARY KEY, email varchar(80) NOT NULL, name text COLLATE "und-x-icu");
    CREATE TABLE sale (
        id int PRIMARY KEY, buyer_id int NOT NULL, shop_id int NOT NULL, state text NOT NULL, mood mood NOT NULL,
        at timestamptz NOT NULL, points int, stock int NOT NULL, gone boolean NOT NULL);
    CREATE TABLE item (id int PRIMARY KEY, sale_id int NOT NULL, spec jsonb, tags text[], span int4range, spot point);
    INSERT INTO buyer SELECT g, 'Buyer' || g || '@shop.test', md5(g::text) FROM generate_series(1, 20000) g;
    INSERT INTO sale SELECT g, 1 + g % 20000, g % 20, CASE WHEN g % 400 = 0 THEN 'waiting' ELSE 'sent' END,
        CASE WHEN g % 300 = 0 THEN 'OPEN' ELSE 'DONE' END::mood, '2025-01-01'::timestamptz + random() * '1 year'::interval,
        nullif(g % 7, 0), random() * 3000, g % 20 = 0 FROM generate_series(1, 30000) g;
    INSERT INTO item SELECT g, g, jsonb_build_object('n', g % 5000), ARRAY['t' || g % 5000], int4range(g, g + 3),
        point(random(), random()) FROM generate_series(1, 30000) g;
    ALTER TABLE sale ADD FOREIGN KEY (buyer_id) REFERENCES buyer ON DELETE CASCADE;
    ALTER TABLE item ADD FOREIGN KEY (sale_id) REFERENCES sale ON DELETE CASCADE;
    CREATE SCHEMA "Back Office";
    CREATE TABLE "Back Office"."Order" AS SELECT g AS "Id", g % 3000 AS "user" FROM generate_series(1, 30000) g;
    CREATE VIEW live AS SELECT id, buyer_id AS who FROM sale WHERE NOT gone;
    CREATE TABLE visit (chat int NOT NULL, n int NOT NULL) PARTITION BY HASH (n);
    CREATE TABLE visit_a PARTITION OF visit FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE visit_b PARTITION OF visit FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO visit SELECT g % 25, g FROM generate_series(1, 30000) g;
    ANALYZE;"#;

/// Each statement with the indexes of its likeliest proposal.
const INDEXES: &[(&str, &str)] = &[
    (
        "SELECT * FROM sale WHERE at >= '2025-03-01' AND at < '2025-04-01' AND shop_id = 7",
        "sale (shop_id, at)",
    ),
    ("SELECT * FROM sale ORDER BY points DESC NULLS LAST, id LIMIT 5", "sale (points DESC NULLS LAST, id)"),
    (
        "SELECT * FROM sale WHERE shop_id = 2 AND (at, id) < ('2025-06-01', 9) ORDER BY at DESC, id DESC LIMIT 9",
        "sale (shop_id, at, id)",
    ),
    ("SELECT max(at) FROM sale WHERE shop_id = 3", "sale (shop_id, at)"),
    ("SELECT * FROM sale WHERE buyer_id = 2 OR stock = 4", "sale (buyer_id) + sale (stock)"),
    (
        "SELECT * FROM sale WHERE state = 'waiting' ORDER BY at LIMIT 5",
        "sale (at) WHERE state = 'waiting'::text",
    ),
    ("SELECT * FROM sale WHERE state = $1 ORDER BY at LIMIT 5", "sale (state, at)"),
    (
        "SELECT * FROM sale WHERE mood = CAST('OPEN'::text AS mood) ORDER BY at DESC LIMIT 5",
        "sale (mood, at)",
    ),
    (
        "SELECT * FROM sale WHERE state = 'waiting' ORDER BY id LIMIT 50",
        "sale (id) WHERE state = 'waiting'::text",
    ),
    ("SELECT DISTINCT * FROM sale WHERE shop_id = 1 ORDER BY at, id LIMIT 5", "sale (shop_id, at, id)"),
    ("SELECT * FROM buyer WHERE starts_with(name, 'ab1')", "buyer (name text_pattern_ops)"),
    ("SELECT * FROM live WHERE who = 77", "sale (buyer_id)"),
    (r#"SELECT * FROM "Back Office"."Order" o WHERE o."user" = 5"#, r#""Order" ("user")"#),
    (
        r#"SELECT * FROM buyer WHERE UPPER("buyer"."email"::text) = UPPER('buyer7@shop.test')"#,
        "buyer (upper((email)::text))",
    ),
    ("SELECT * FROM buyer WHERE name LIKE 'ab1%'", "buyer (name text_pattern_ops)"),
    ("SELECT * FROM buyer WHERE email ILIKE '%r1234@%'", "buyer USING gin (email gin_trgm_ops)"),
    (
        "SELECT * FROM buyer WHERE to_tsvector('simple', name) @@ plainto_tsquery('simple', 'x')",
        "buyer USING gin (to_tsvector('simple'::regconfig, name))",
    ),
    (r#"SELECT * FROM item WHERE spec @> '{"n": 7}'"#, "item USING gin (spec jsonb_path_ops)"),
    ("SELECT * FROM item WHERE CAST(spec ->> 'n' AS int) = 7", "item ((((spec ->> 'n'::text))::integer))"),
    ("SELECT * FROM item WHERE tags && ARRAY['t1']", "item USING gin (tags)"),
    ("SELECT * FROM item WHERE span @> 700", "item USING gist (span)"),
    ("SELECT * FROM item ORDER BY spot <-> point(0.5, 0.5) LIMIT 3", "item USING gist (spot)"),
    ("SELECT * FROM buyer b JOIN sale s ON s.buyer_id = b.id WHERE b.id < 4", "sale (buyer_id)"),
    ("SELECT (SELECT count(*) FROM sale WHERE buyer_id = b.id) FROM buyer b WHERE id < 4", "sale (buyer_id)"),
    ("SELECT * FROM visit v WHERE chat = 3 ORDER BY n DESC LIMIT 5", "visit (chat, n)"),
    (
        "UPDATE sale SET stock = stock - 1 WHERE shop_id = 7 AND at < '2025-02-01' AND stock < 900",
        "sale (shop_id, at)",
    ),
];

struct Lab {
    session: Box<dyn QueryExecutor>,
    _database: TestDatabase,
}

impl Lab {
    async fn on(database: TestDatabase) -> Self {
        let postgres = Postgres::new(Some(&database.url())).unwrap().writable();
        Self { session: postgres.connect(&Application::default()).await.unwrap(), _database: database }
    }

    async fn evidence(&self, sql: &str, kind: Kind, run: bool) -> Evidence {
        let mut evidence = Evidence::default();
        let pasted = afs_sql::read_statement(sql).unwrap();
        evidence.statement = pasted.statement;
        evidence.statement.params = vec![Some("waiting".to_owned()); pasted.parameters];
        let call = Call::new(evidence.statement.clone(), LIMIT);
        let plan = if run { self.session.analyze(&call).await } else { self.session.explain(&call).await };
        evidence.plan = plan.unwrap();
        evidence.catalog = self.session.catalog(None).await.unwrap();
        evidence.kinds = vec![kind];
        evidence
    }

    /// The plan with a proposal in place.
    async fn plan_with(&self, proposal: &Proposal, evidence: &Evidence) -> Plan {
        self.session.begin().await.unwrap();
        for sql in afs_sql::script(&proposal.changes, Mode::Transaction).setup {
            self.session.execute(&sql, LIMIT).await.unwrap();
        }
        let call = Call::new(evidence.statement.clone(), LIMIT).with_settings(proposal.settings.clone());
        let plan = self.session.analyze(&call).await.unwrap();
        self.session.rollback().await.unwrap();
        plan
    }
}

async fn proposals(evidence: &Evidence) -> Vec<Proposal> {
    let drafts = afs_propose::builtin(&evidence.kinds)[0].propose(evidence, &[]).await.unwrap();
    let gate = |draft: &Draft| afs_sql::gate(draft, &evidence.statement, &evidence.catalog).unwrap();
    drafts.iter().map(gate).collect()
}

fn indexes(proposal: &Proposal) -> String {
    let indexes = proposal.changes.iter().filter(|change| matches!(change, Change::Index(_)));
    let mut described: Vec<_> = indexes.map(afs_sql::describe).collect();
    described.sort();
    described.join(" + ")
}

#[tokio::test]
async fn the_likeliest_index_is_the_right_one_and_the_planner_takes_it() {
    let mut wrong = Vec::new();
    // On the newest server the statements are only planned, as they are when there is no fork.
    for (database, run) in [(TestDatabase::new(SHOP), true), (TestDatabase::on_newest(SHOP), false)] {
        let lab = Lab::on(database).await;
        for (sql, expected) in INDEXES {
            let evidence = lab.evidence(sql, Kind::Index, run).await;
            let best = proposals(&evidence).await.into_iter().next().unwrap_or_default();
            let plan = lab.plan_with(&best, &evidence).await;
            let is_unused =
                |change: &Change| matches!(change, Change::Index(index) if !index.is_used_by(&plan));
            if indexes(&best) != *expected || best.changes.iter().any(is_unused) {
                wrong.push(format!("{sql} (run: {run}): {}", indexes(&best)));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn cascades_get_indexes_and_hopeless_statements_get_none() {
    let lab = Lab::on(TestDatabase::new(SHOP)).await;
    for run in [true, false] {
        let evidence = lab.evidence("DELETE FROM buyer WHERE id < 9", Kind::Index, run).await;
        assert_eq!(indexes(&proposals(&evidence).await[0]), "item (sale_id) + sale (buyer_id)");
    }
    for sql in [
        "SELECT * FROM sale WHERE id BETWEEN 5 AND 5000 ORDER BY id DESC",
        "SELECT * FROM sale WHERE state = 'sent'",
        // Each of these would serve one value only.
        "SELECT * FROM sale ORDER BY abs(stock - 42) LIMIT 5",
        "SELECT * FROM buyer WHERE strpos(name, 'ab12') = 1",
        // The day depends on the session's time zone.
        "SELECT * FROM sale WHERE at::date = '2025-03-03'",
    ] {
        assert_eq!(proposals(&lab.evidence(sql, Kind::Index, true).await).await, [], "{sql}");
    }
    let mut report =
        lab.evidence("SELECT * FROM buyer WHERE strpos(name, 'ab12') = 1", Kind::Index, true).await;
    report.fixed_values = true;
    assert_eq!(indexes(&proposals(&report).await[0]), "buyer (strpos(name, 'ab12'::text))");
    let state = "SELECT * FROM sale WHERE state = 'waiting' ORDER BY at LIMIT 5";
    let low_stock =
        proposals(&lab.evidence("SELECT * FROM sale WHERE stock < points", Kind::Index, true).await).await;
    assert_eq!(indexes(&low_stock[0]), "sale (id) WHERE stock < points");
    let queue = "UPDATE sale SET state = 'sent' WHERE id IN (SELECT id FROM sale WHERE state = 'waiting' ORDER BY at LIMIT 5)";
    let claiming = &proposals(&lab.evidence(queue, Kind::Index, true).await).await[0];
    assert_eq!(indexes(claiming), "sale (at) WHERE state = 'waiting'::text");
    assert!(claiming.warnings[0].contains("updates state"));
    let only_composite = proposals(&lab.evidence(state, Kind::CompositeIndex, true).await).await;
    assert_eq!(only_composite.iter().map(indexes).collect::<Vec<_>>(), ["sale (state, at)"]);
}

#[tokio::test]
async fn a_long_list_of_pairs_is_designed_for_once() {
    let lab = Lab::on(TestDatabase::new(SHOP)).await;
    let pairs: Vec<_> = (1..1000).map(|n| format!("({n}, {})", n + 1)).collect();
    let sql = format!("SELECT id FROM sale WHERE (stock, buyer_id) IN ({})", pairs.join(", "));
    let all = proposals(&lab.evidence(&sql, Kind::Index, true).await).await;
    assert_eq!(all.iter().map(indexes).collect::<Vec<_>>(), ["sale (buyer_id)"]);
}

#[tokio::test]
async fn work_mem_is_sized_to_end_the_spill() {
    let rows = "CREATE TABLE essay AS SELECT g AS id, repeat(md5(g::text), 15) AS body FROM generate_series(1, 30000) g;
        ALTER DATABASE :DBNAME SET max_parallel_workers_per_gather = 0; ANALYZE";
    let lab = Lab::on(TestDatabase::new(rows)).await;
    let spills = |plan: &Plan| plan.nodes().any(|node| node.spilled_kb > Some(0) || node.batches > Some(1));
    for sql in [
        "SELECT * FROM essay ORDER BY -id",
        "SELECT * FROM essay ORDER BY id % 997, id LIMIT 10 OFFSET 9000",
        "SELECT a.body, b.body FROM essay a JOIN essay b USING (id)",
    ] {
        let evidence = lab.evidence(sql, Kind::Settings, true).await;
        let best = &proposals(&evidence).await[0];
        assert!(["8MB", "16MB", "32MB"].contains(&best.settings["work_mem"].as_str()), "{sql}");
        assert!(best.notes[0].contains("for one call"));
        assert!(spills(&evidence.plan) && !spills(&lab.plan_with(best, &evidence).await), "{sql}");
    }
    let fits = lab.evidence("SELECT * FROM essay ORDER BY -id LIMIT 5", Kind::Settings, true).await;
    assert_eq!(proposals(&fits).await, []);
}

#[tokio::test]
async fn the_broad_scan_fits_the_plan_and_pairs_what_helped() {
    let lab = Lab::on(TestDatabase::new(SHOP)).await;
    let has = |all: &[Proposal], setting: &str| all.iter().any(|it| it.settings.contains_key(setting));
    let joins =
        "SELECT count(*) FROM buyer b JOIN sale s ON s.buyer_id = b.id JOIN item i ON i.sale_id = s.id";
    for (sql, tried, pointless) in [
        (joins, ["join_collapse_limit", "random_page_cost"], "enable_partitionwise_join"),
        (
            "SELECT n, count(*) FROM visit GROUP BY n",
            ["enable_partitionwise_aggregate", "enable_hashagg"],
            "join_collapse_limit",
        ),
        // Only an index that fits makes a scan avoidable.
        ("SELECT * FROM sale WHERE id > 5", ["enable_seqscan", "parallel_setup_cost"], "enable_sort"),
        ("SELECT * FROM sale WHERE stock > 5", ["random_page_cost", "parallel_setup_cost"], "enable_seqscan"),
    ] {
        let mut evidence = lab.evidence(sql, Kind::Settings, false).await;
        evidence.round = 1;
        let all = proposals(&evidence).await;
        assert!(tried.iter().all(|setting| has(&all, setting)) && !has(&all, pointless), "{sql}: {all:#?}");
        for proposal in &all {
            assert!(lab.plan_with(proposal, &evidence).await.execution_ms.is_some(), "{proposal:?}");
        }
    }

    let mut evidence = lab.evidence(joins, Kind::Settings, false).await;
    evidence.round = 2;
    let helped = |setting: &str, speedup: f64| {
        let mut trial = Trial::default();
        trial.proposal.settings.insert(setting.to_owned(), "off".to_owned());
        (trial.round, trial.status) = (1, TrialStatus::Measured);
        let measured = trial.measurement.insert(Measurement::default());
        (measured.gain, measured.speedup, measured.after_ms) = (Gain::Faster, speedup, 100.0 / speedup);
        trial
    };
    let trials = [helped("enable_hashjoin", 2.0), helped("enable_sort", 1.5)];
    let drafts = afs_propose::builtin(&evidence.kinds)[0].propose(&evidence, &trials).await.unwrap();
    let settings: Vec<Vec<_>> = drafts.iter().map(|draft| draft.settings.keys().collect()).collect();
    assert!(settings.iter().any(|it| *it == ["enable_hashjoin", "enable_sort"]), "{settings:?}");
    // The scan goes on from the leader.
    assert!(settings.iter().all(|it| it.len() > 1 && it.iter().any(|name| *name == "enable_hashjoin")));
}

#[tokio::test]
async fn statistics_mend_the_estimate_that_is_wrong() {
    let rows = "CREATE TABLE tree (family int, genus int, batch int) WITH (autovacuum_enabled = false);
        INSERT INTO tree SELECT g % 50, g % 50, g % 7 FROM generate_series(1, 20000) g;
        SELECT pg_stat_force_next_flush(); SELECT 1; ANALYZE;
        INSERT INTO tree SELECT g % 50, g % 50, 99 FROM generate_series(1, 900) g;";
    let lab = Lab::on(TestDatabase::new(rows)).await;
    let error = |plan: &Plan| (plan.root.actual_rows.unwrap() / plan.root.estimated_rows).ln().abs().exp();
    for (sql, mending) in [
        ("SELECT * FROM tree WHERE batch = 99", "ANALYZE tree"),
        ("SELECT * FROM tree WHERE family = 3 AND genus = 3", "statistics on tree (family, genus)"),
        ("SELECT * FROM tree WHERE batch + 1 = 3", "statistics on tree ((batch + 1))"),
        ("SELECT family, genus FROM tree GROUP BY 1, 2", "statistics on tree (family, genus)"),
    ] {
        let evidence = lab.evidence(sql, Kind::Statistics, true).await;
        let all = proposals(&evidence).await;
        let found = all.iter().find(|proposal| afs_sql::describe(&proposal.changes[0]) == mending);
        let mended = lab.plan_with(found.unwrap_or_else(|| panic!("{sql}: {all:?}")), &evidence).await;
        assert!(error(&evidence.plan) > 8.0 && error(&mended) < 1.5, "{sql}");
    }
    let right = lab.evidence("SELECT * FROM tree WHERE family = 3", Kind::Statistics, true).await;
    assert_eq!(proposals(&right).await, []);
}

#[tokio::test]
async fn a_workload_gets_one_index_for_like_statements_and_no_copies_before_another_ones_first() {
    let rows = "CREATE TABLE till AS SELECT (n * 7919) % 1000 AS day, n % 50 AS shop, n % 97 AS units, n % 13 AS tax,
        n AS slip, repeat(md5(n::text), 8) AS note FROM generate_series(1, 30000) n; VACUUM ANALYZE till;";
    let lab = Lab::on(TestDatabase::new(rows)).await;
    let mut statements = Vec::new();
    for sql in [
        "SELECT shop, sum(units) FROM till WHERE day BETWEEN 10 AND 90 GROUP BY 1",
        "SELECT shop, sum(tax) FROM till WHERE day BETWEEN 10 AND 90 GROUP BY 1 ORDER BY sum(tax) LIMIT 3",
        "SELECT * FROM till WHERE slip = 7",
    ] {
        statements.push((1.0, lab.evidence(sql, Kind::Index, false).await));
    }
    let offers = afs_propose::shared_indexes(&statements, &[], None);
    let texts: Vec<_> = offers.iter().map(|offer| afs_sql::index_definition(&offer.index)).collect();
    let is_shared = |text: &String| ["(day", "units", "tax"].iter().all(|part| text.contains(part));
    assert!(texts[..3].iter().any(is_shared), "{texts:#?}");
    assert!(texts[..3].iter().any(|text| text.contains("(slip")), "{texts:#?}");
    assert!(!texts.iter().any(|text| text.contains("sum(")), "{texts:#?}");
    let later = afs_propose::shared_indexes(&statements, &[offers[0].index.clone()], None);
    assert!(later.iter().all(|offer| offer.index != offers[0].index));
}
