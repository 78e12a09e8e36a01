//! The public names of every library crate, against `api/rust.txt`.
//!
//! They are read from the source, since rustdoc's JSON needs a nightly compiler.

mod macros;
mod print;
mod public;
mod source;

use std::fs;
use std::path::Path;

use self::source::Workspace;

#[test]
fn the_listing_of_public_rust_names_is_kept() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut crates = vec![("afs".to_owned(), root.to_owned())];
    for entry in fs::read_dir(root).unwrap().flatten() {
        let name = entry.file_name().to_string_lossy().replace('-', "_");
        if name.starts_with("afs_") && name != "afs_py" && entry.path().join("src/lib.rs").exists() {
            crates.push((name, entry.path()));
        }
    }
    let lines = public::list(&Workspace::read(&crates));
    for made_by_a_macro in [
        "afs_blackboard::Outcome.speedup: Option<f64>",
        "afs_blackboard::Outcome::unrecognized fn(&self) -> &Map<String, Value>",
        "afs_blackboard::Filter::engine fn(self, impl Into<String>) -> Self",
    ] {
        assert!(lines.contains(made_by_a_macro), "{made_by_a_macro}");
    }
    crate::listing::assert_lines(&root.join("api/rust.txt"), &lines);
}

#[test]
fn only_what_a_program_can_name_is_listed() {
    let inner = r#"
        mod parts {
            #[derive(Clone)]
            pub struct Span { pub low: f64, pub high: f64 }
            #[non_exhaustive]
            pub enum Shape { Dot, Line(Span), Arc { radius: u8 } }
            pub struct Unexported;
            pub(crate) struct Private;
        }
        mod elsewhere {
            use crate::parts::{Private, Span};
            impl Span {
                pub async fn widen(mut self, by: &[std::time::Duration]) -> Option<Self> { None }
                fn hidden() {}
            }
            impl std::fmt::Debug for Span {}
            impl From<Private> for Span {}
        }
        pub use parts::{Shape, Span};
        pub trait Pen: Send { fn draw(&self); fn lift(&mut self) {} }
        #[cfg(test)]
        pub fn helper() {}
    "#;
    let outer = r#"
        pub mod all { pub use inner::*; }
        #[cfg(feature = "spans")]
        pub use inner::Span as Range;
        pub use serde::Serialize;
    "#;
    let folder = tempfile::tempdir().unwrap();
    let crates = [("inner", inner), ("outer", outer)].map(|(name, source)| {
        let root = folder.path().join(name);
        fs::create_dir_all(root.join("src")).unwrap();
        fs::write(root.join("src/lib.rs"), source).unwrap();
        (name.to_owned(), root)
    });
    let expected = [
        "inner::Pen trait: Send, which requires { draw }",
        "inner::Pen::draw fn(&self)",
        "inner::Pen::lift fn(&mut self)",
        "inner::Shape enum #[non_exhaustive]",
        "inner::Shape::Arc { radius: u8 }",
        "inner::Shape::Dot",
        "inner::Shape::Line(Span)",
        "inner::Span impl Clone",
        "inner::Span impl Debug",
        "inner::Span struct { high, low }",
        "inner::Span.high: f64",
        "inner::Span.low: f64",
        "inner::Span::widen async fn(self, &[Duration]) -> Option<Self>",
        "outer::Range is Span of inner, if feature = \"spans\"",
        "outer::Serialize is serde::Serialize",
        "outer::all mod",
        "outer::all::Pen is Pen of inner",
        "outer::all::Shape is Shape of inner",
        "outer::all::Span is Span of inner",
    ];
    assert_eq!(Vec::from_iter(public::list(&Workspace::read(&crates))), expected);
}
