//! SQL, the files of a workload, and connection strings.

use afs_core::{Catalog, Column, Draft, Engine, Statement, StatementKind, Table, TableKind, TableName};
use afs_postgres::Postgres;
use afs_postgres::workload::Collector;

use super::{Mutator, fuzz, samples};

const PASTED: &str = "\\timing\nBEGIN; SET LOCAL search_path TO a, \"B\"; SET TIME ZONE 'UTC'; RESET ROLE;\n\
    SELECT set_config('a.b', 'c', true); EXPLAIN (ANALYZE) WITH d AS (DELETE FROM t WHERE a IN ($1, -2) RETURNING *)\n\
    SELECT E'a\\'', $x$;$x$, ARRAY[1.5e3] /* why */ FROM d LIMIT $2; -- end";
const WRAPPED: &[&str] = &[
    "\\set a 'é'\nSELECT :a, :'b', c[:d], ? ?? ?2, %(e)s %% %s, f<@g FROM t WHERE h IN @i",
    "PREPARE p(int, text) AS SELECT $1, $2; EXECUTE p(-1, 'é'); EXECUTE p(1 + 1, NULL)",
    "  T Load (0.3ms)  SELECT $1, $2  [[\"a\", \"é\\n\"], [nil, 1]]\n  ↳ a.rb:1",
    "SELECT $1, $2 -- binds: [Some(Id(1)), [\"é\", None]]",
];
const SETUPS: &[&str] = &[
    "CREATE INDEX i ON ride USING btree (dock DESC, lower(note) text_pattern_ops) INCLUDE (id) \
     WITH (fillfactor=90) WHERE dock > 3",
    "CREATE STATISTICS s (ndistinct) ON dock, (id+1) FROM ride",
    "ALTER TABLE ride ALTER COLUMN dock SET STATISTICS 500; ANALYZE ride",
    "CREATE MATERIALIZED VIEW m AS SELECT dock, count(*) FROM ride GROUP BY 1; CREATE INDEX ON m (dock)",
    "ALTER TABLE ride ADD COLUMN x int GENERATED ALWAYS AS (dock+1) STORED",
    "ALTER TABLE ride ADD COLUMN x int; UPDATE ride SET x = dock",
    "SET work_mem = '64MB'",
];
const WORKLOADS: &[&str] = &[
    "[7] app@shop LOG:  duration: 2.5 ms  execute <unnamed>: SELECT $1\n\tFROM t WHERE b = $2\n\
     [7] app@shop DETAIL:  parameters: $1 = 'a''b', $2 = NULL\n\
     [7] user=app,db=shop LOG:  statement: SET search_path TO a; PREPARE p(int) AS SELECT $1; EXECUTE p(-1)\n\
     [7] LOG:  statement: DECLARE c CURSOR FOR TABLE t; FETCH c; CREATE TEMP TABLE x (a int); RESET ALL\n\
     [7] LOG:  duration: 9 ms\n",
    "2025-01-02 03:04:05.678 UTC,\"app\",\"shop\",7,\"[local]\",6.7,1,\"SELECT\",,3/4,0,LOG,00000,\
     \"duration: 1 ms  statement: SELECT \"\"a\"\"\nFROM t\",,,,,,,,,\"psql\"\n",
    r#"{"error_severity":"LOG","dbname":"shop","session_id":"6.7","message":"duration: 1 ms  statement: SELECT 1"}"#,
    "Jun  1 10:00:00 h postgres[7]: [3-1] LOG:  duration: 1 ms  plan:\n\
     Jun  1 10:00:00 h postgres[7]: [3-2] #011Query Text: SELECT 'é'\n\
     Jun  1 10:00:01 h postgres[7]: [3-3] #011Result  (cost=0.00..0.01 rows=1 width=4)\n\
     db-1  | [8] LOG:  statement: SELECT a\nweb-1 | é\ndb-1  | \tFROM t\n",
    r#"[{"textPayload":"[7] LOG:  statement: SELECT a\nFROM t","timestamp":"2025-01-02T03:04:05Z"}]"#,
    "timestamp,message\n1,\"[7] LOG:  statement: SELECT a\n\tFROM t\"\n",
    "  query   | calls\n----------+------\n SELECT é+| 1.000\n FROM t   |\n(1 row)\n",
    "-[ RECORD 1 ]----\nquery | SELECT é+\n      | FROM t\ncalls | 4\n",
    "Top\nquery,calls,total_exec_time,rows\nSELECT a FROM t WHERE b = $1,12,34.5,10\n\"SELECT a, b\",4,9,4\n",
    PASTED,
];

fn statements() -> Vec<String> {
    let mut seeds = samples("tests/fixtures/cases", "query.sql");
    seeds.extend(vec![PASTED.to_owned(); 10]);
    seeds.extend(WRAPPED.iter().cycle().take(20).map(|text| (*text).to_owned()));
    seeds
}

fn catalog() -> Catalog {
    let mut table = Table::default();
    (table.name, table.kind) = (TableName::new("public", "ride"), TableKind::Table);
    for (name, base_type) in [("id", "integer"), ("dock", "integer"), ("note", "text")] {
        let mut column = Column::default();
        (column.name, column.base_type) = (name.to_owned(), base_type.to_owned());
        table.columns.push(column);
    }
    let mut catalog = Catalog::default();
    (catalog.search_path, catalog.tables) = (vec!["public".to_owned()], vec![table.into()]);
    catalog
}

#[test]
fn sql_is_cut_and_laid_out_without_loss() {
    fuzz(&statements(), Mutator::text, |text| {
        assert_eq!(afs_sql::pieces(text).map(|(_, piece)| piece).collect::<String>(), text);
        let laid_out = afs_sql::pretty(text);
        // A byte-order mark is passed over at the start, and is part of a word anywhere else.
        if let (Ok(parts), false) = (afs_sql::split(text), text.contains('\u{feff}')) {
            assert!(afs_sql::says_the_same(text, &laid_out), "{laid_out}");
            assert_eq!(afs_sql::fingerprint(&laid_out), afs_sql::fingerprint(text));
            for part in parts {
                assert_eq!(afs_sql::split(part).unwrap(), [part]);
            }
        }
    });
}

#[test]
fn sql_is_read_or_refused() {
    fuzz(&statements(), Mutator::text, |text| {
        if let Ok(pasted) = afs_sql::read_statement(text) {
            let is_rewritten = ["\\set", "ms)", "EXECUTE"].iter().any(|mark| text.contains(mark));
            assert!(is_rewritten || text.replace("\r\n", "\n").contains(&pasted.statement.sql));
            let _ = afs_sql::parameters::Template::new(&pasted.statement.sql);
        }
        let _ = afs_sql::bind(text, &["-1".to_owned(), "'$1'".to_owned()]);
        let _ = (afs_sql::read_captured(text, &[None]), afs_sql::read_script(text));
        let _ = afs_sql::numbered(text, &afs_sql::Names::new());
        let _ = afs_sql::parameters::without_literals(text);
        let _ = afs_sql::printed::conditions(text);
        let _ = afs_sql::updated_columns(text);
        let _ = afs_sql::check_stays_on_fork(text);
        for statement in afs_sql::parse(text, Engine::PostgreSql).unwrap_or_default() {
            assert!(!statement.to_string().is_empty());
        }
    });
}

#[test]
fn what_the_gate_prints_passes_it_again_unchanged() {
    let statement = Statement::new("SELECT * FROM ride WHERE dock = 1", StatementKind::Select);
    let catalog = catalog();
    let gate = |setup: Vec<String>| {
        let mut draft = Draft::default();
        draft.setup.extend(setup);
        afs_sql::gate(&draft, &statement, &catalog)
    };
    assert!(gate(vec![SETUPS[1].to_owned()]).is_ok());
    fuzz(SETUPS, Mutator::text, |text| {
        if let Some(proposal) = gate(vec![text.to_owned()]).ok().filter(|it| !it.changes.is_empty()) {
            assert_eq!(gate(proposal.setup).unwrap().changes, proposal.changes);
        }
    });
}

#[test]
fn each_statement_of_a_workload_has_a_sample() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("workload");
    fuzz(WORKLOADS, Mutator::text, |text| {
        std::fs::write(&path, text).unwrap();
        let mut collector = Collector::default();
        if collector.add_path(&path).is_ok() {
            assert!(collector.finish("shop").entries.iter().all(|entry| !entry.samples.is_empty()));
        }
    });
}

/// Reading one connects to nothing.
#[test]
fn a_connection_string_is_read_or_refused() {
    let seeds = [
        "postgresql://app:p%40ss@db.invalid:5433,[::1]:5434/shop?sslmode=disable&options=-c%20jit%3Doff",
        r"host=db.invalid port = 5433 user=app password='it\'s' dbname=shop sslmode=disable connect_timeout=3",
    ];
    fuzz(&seeds, Mutator::text, |text| {
        assert!(Postgres::new(Some(text)).err().is_none_or(|error| !error.message().is_empty()));
    });
}
