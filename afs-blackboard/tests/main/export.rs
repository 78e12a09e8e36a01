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
fn parquet_has_flat_typed_columns_even_when_empty() {
    use arrow_array::{cast::AsArray, types::Float64Type};
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder as Reader;

    let (folder, board) = empty_board();
    let path = folder.path().join("out.parquet");
    let export = || {
        board.query(&Filter::new()).unwrap().export(&path, Format::Parquet).unwrap();
        Reader::try_new(std::fs::File::open(&path).unwrap()).unwrap()
    };
    assert!(export().schema().field_with_name("speedup").is_ok());

    board.append_all(&[attempt("q1", 3.0), afs_blackboard::Entry::new("postgresql", "shop", "q2")]).unwrap();
    let batch = export().build().unwrap().next().unwrap().unwrap();
    assert!(batch.schema().fields().iter().all(|field| !field.data_type().is_nested()));
    assert_eq!(batch["speedup"].as_primitive::<Float64Type>().iter().collect::<Vec<_>>(), [Some(3.0), None]);
}

#[test]
fn an_export_never_replaces_the_blackboard() {
    let (_folder, board) = empty_board();
    board.append(&attempt("q1", 3.0)).unwrap();
    let nothing = board.query(&Filter::new().limit(0)).unwrap();
    assert!(nothing.export(&board.folder().join("postgresql_shop.jsonl"), Format::Jsonl).is_err());
    assert_eq!(board.check().unwrap().entries, 1);
}
