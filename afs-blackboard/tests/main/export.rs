use afs_blackboard::{Filter, Format};

use crate::{attempt, empty_board};

#[test]
fn csv_keeps_text_as_text_and_unknown_as_empty() {
    let mut entry = attempt("q1", 3.0);
    entry.principle.what = Some("=1+1".into());
    entry.opt.optimized_sql = Some("SELECT \"a\",\n  b".into());
    let (folder, board) = empty_board();
    board.append(&entry).unwrap();
    let path = folder.path().join("out.csv");
    board.query(&Filter::new()).unwrap().export(&path, Format::of_path(&path).unwrap()).unwrap();

    let rows = csv::Reader::from_path(path).unwrap().deserialize().collect::<Result<Vec<_>, _>>().unwrap();
    let row: &std::collections::HashMap<String, String> = &rows[0];
    let cells =
        ["what", "optimized_sql", "speedup", "impact_additive", "tags"].map(|name| row[name].as_str());
    assert_eq!(cells, ["'=1+1", "SELECT \"a\",\n  b", "3.0", "", "pushdown,high_impact"]);
}

#[cfg(feature = "arrow")]
#[test]
fn parquet_has_typed_columns_even_when_empty() {
    use arrow_array::{
        cast::AsArray,
        types::{Float64Type, TimestampMicrosecondType},
    };
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder as Reader;

    let (folder, board) = crate::board_of("");
    let path = folder.path().join("out.parquet");
    let export = || {
        board.query(&Filter::new()).unwrap().export(&path, Format::Parquet).unwrap();
        Reader::try_new(std::fs::File::open(&path).unwrap()).unwrap()
    };
    assert!(export().schema().field_with_name("speedup").is_ok());

    let mut entries =
        [attempt("q1", 3.0), attempt("q2", 9.0), afs_blackboard::Entry::new("postgresql", "shop", "q3")];
    entries[0].base.timestamp = Some("1970-01-01T02:00:01+02:00".into());
    entries[1].base.timestamp = Some("1970-01-01 00:00:00.000002".into());
    entries[1].outcome.validation.insert("rows_match".into(), false.into());
    board.append_all(&entries).unwrap();
    let batch = export().build().unwrap().next().unwrap().unwrap();
    assert_eq!(Vec::from_iter(batch["speedup"].as_primitive::<Float64Type>()), [Some(3.0), None, None]);
    assert_eq!(Vec::from_iter(batch["status"].as_string::<i32>()), [Some("WIN"), Some("FAIL"), None]);
    let times = batch["timestamp"].as_primitive::<TimestampMicrosecondType>();
    assert_eq!(Vec::from_iter(times), [Some(1_000_000), Some(2), None]);
    let tags = batch["tags"].as_list::<i32>();
    assert_eq!((tags.value(0).as_string::<i32>().value(1), tags.value_length(2)), ("high_impact", 0));
}

#[test]
fn an_export_never_replaces_the_blackboard() {
    let (_folder, board) = empty_board();
    board.append(&attempt("q1", 3.0)).unwrap();
    let nothing = board.query(&Filter::new().limit(0)).unwrap();
    assert!(nothing.export(&board.folder().join("postgresql_shop.jsonl"), Format::Jsonl).is_err());
    assert_eq!(board.check().unwrap().entries, 1);
}
