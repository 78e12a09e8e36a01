//! The blackboard, through its public interface.

mod export;
mod import;
mod profile;
mod questions;
mod search;
mod store;

use std::path::{Path, PathBuf};

use afs_blackboard::{Blackboard, Entry, Filter, Status};
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn empty_board() -> (TempDir, Blackboard) {
    let folder = tempfile::tempdir().unwrap();
    let board = Blackboard::new(folder.path().join("blackboard"));
    (folder, board)
}

/// A board whose one file has exactly these bytes.
fn board_of(content: impl AsRef<[u8]>) -> (TempDir, Blackboard) {
    let (folder, board) = empty_board();
    std::fs::create_dir(board.folder()).unwrap();
    std::fs::write(board.folder().join("postgresql_shop.jsonl"), content).unwrap();
    (folder, board)
}

/// A full entry about `query`, with the status that its speedup earns.
fn attempt(query: &str, speedup: f64) -> Entry {
    let mut entry: Entry = std::fs::read_to_string(fixture("entry.json")).unwrap().parse().unwrap();
    entry.id = Some(query.into());
    entry.outcome.speedup = Some(speedup);
    entry.outcome.status = Some(Status::of_speedup(Some(speedup)));
    entry
}

fn find(board: &Blackboard, filter: Filter) -> Vec<Entry> {
    board.query(&filter).unwrap().to_vec().unwrap()
}

fn ids(board: &Blackboard, filter: Filter) -> Vec<String> {
    find(board, filter).into_iter().map(|entry| entry.id.unwrap()).collect()
}
