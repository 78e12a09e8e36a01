//! The modules of several crates, and what a path in one of them names.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use syn::{Attribute, Ident, Item, UseTree, Visibility};

use super::{macros, print};

/// The items of each module, by its path. What is compiled only for tests is left out.
pub struct Workspace(pub BTreeMap<String, Vec<Item>>);

/// An item, and the module that declares it.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub module: &'a str,
    pub item: &'a Item,
}

/// One name of a `use`, or with no name, its glob.
pub struct Import {
    pub name: Option<String>,
    pub path: Vec<String>,
}

impl Workspace {
    /// Takes each crate's name and folder.
    pub fn read(crates: &[(String, PathBuf)]) -> Self {
        let mut workspace = Self(BTreeMap::new());
        for (name, folder) in crates {
            workspace.add(name, parse(&folder.join("src/lib.rs")), &folder.join("src"));
        }
        macros::expand_all(&mut workspace.0);
        workspace
    }

    fn add(&mut self, module: &str, mut items: Vec<Item>, folder: &Path) {
        items.retain(|item| !is_for_tests(attributes(item)));
        for item in &items {
            let Item::Mod(child) = item else { continue };
            let folder = folder.join(child.ident.to_string());
            let inner = match &child.content {
                Some((_, inner)) => inner.clone(),
                None if folder.join("mod.rs").exists() => parse(&folder.join("mod.rs")),
                None => parse(&folder.with_extension("rs")),
            };
            self.add(&format!("{module}::{}", child.ident), inner, &folder);
        }
        self.0.insert(module.to_owned(), items);
    }

    /// The module at a path that is written in `from`, unless it is another project's.
    pub fn module(&self, from: &str, path: &[String]) -> Option<String> {
        path.iter().try_fold(from.to_owned(), |at, step| match step.as_str() {
            "crate" => Some(crate_of(&at).to_owned()),
            "self" => Some(at),
            "super" => at.rsplit_once("::").map(|(parent, _)| parent.to_owned()),
            _ => [format!("{at}::{step}"), step.clone()].into_iter().find(|name| self.0.contains_key(name)),
        })
    }

    /// The items at a path that is written in `from`. A module and a function may share one.
    pub fn resolve(&self, from: &str, path: &[String]) -> Vec<Found<'_>> {
        let mut found = Vec::new();
        let Some((wanted, prefix)) = path.split_last() else { return found };
        let Some(module) = self.module(from, prefix) else { return found };
        let (module, items) = self.0.get_key_value(&module).unwrap();
        for item in items {
            if let Item::Use(used) = item {
                for Import { name, mut path } in imports(&used.tree, &[]) {
                    if name.is_none() && is_public(&used.vis) {
                        path.push(wanted.clone());
                    } else if name.as_ref() != Some(wanted) || path.len() == 1 {
                        continue;
                    }
                    found.extend(self.resolve(module, &path));
                }
            } else if declaration(item).is_some_and(|(_, name)| name == wanted) {
                found.push(Found { module, item });
            }
        }
        found
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|cause| panic!("{}: {cause}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|cause| panic!("{}: {cause}", file.display())).items
}

pub fn crate_of(path: &str) -> &str {
    path.split_once("::").map_or(path, |(name, _)| name)
}

pub fn imports(tree: &UseTree, prefix: &[String]) -> Vec<Import> {
    let to = |step: &Ident| {
        let mut path = prefix.to_vec();
        if step != "self" || prefix.is_empty() {
            path.push(step.to_string());
        }
        path
    };
    match tree {
        UseTree::Path(step) => imports(&step.tree, &to(&step.ident)),
        UseTree::Name(last) => vec![Import { name: to(&last.ident).pop(), path: to(&last.ident) }],
        UseTree::Rename(last) => vec![Import { name: Some(last.rename.to_string()), path: to(&last.ident) }],
        UseTree::Glob(_) => vec![Import { name: None, path: prefix.to_vec() }],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| imports(tree, prefix)).collect(),
    }
}

pub fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

pub fn is_for_tests(attributes: &[Attribute]) -> bool {
    print::words(&print::conditions(attributes)).any(|word| word == "test")
}

pub fn declaration(item: &Item) -> Option<(&Visibility, &Ident)> {
    Some(match item {
        Item::Const(item) => (&item.vis, &item.ident),
        Item::Enum(item) => (&item.vis, &item.ident),
        Item::Fn(item) => (&item.vis, &item.sig.ident),
        Item::Mod(item) => (&item.vis, &item.ident),
        Item::Static(item) => (&item.vis, &item.ident),
        Item::Struct(item) => (&item.vis, &item.ident),
        Item::Trait(item) => (&item.vis, &item.ident),
        Item::Type(item) => (&item.vis, &item.ident),
        Item::Union(item) => (&item.vis, &item.ident),
        _ => return None,
    })
}

pub fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}
