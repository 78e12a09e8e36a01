//! One line for each thing that a program can rely on.
//!
//! Whatever may be added is a line of its own. Whatever may not, such as a variant of an exhaustive enum or a
//! method that implementers must write, is also in its parent's line, so that adding it changes that line.

use std::collections::BTreeSet;

use quote::quote;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Field, Fields, ImplItem, Item, ItemEnum, ItemImpl, ItemStruct, ItemTrait, Token, TraitItem,
    Type,
};

use super::print;
use super::source::{Found, Workspace, attributes, crate_of, declaration, imports, is_for_tests, is_public};

pub fn list(workspace: &Workspace) -> BTreeSet<String> {
    let mut lister = Lister { workspace, blocks: blocks(workspace), lines: BTreeSet::new() };
    for name in workspace.0.keys().filter(|module| !module.contains("::")) {
        lister.module(name, name);
    }
    lister.lines
}

/// An `impl`, and the item under which it is listed.
struct Block<'a> {
    owner: &'a Item,
    block: &'a ItemImpl,
    /// Absent for an inherent one.
    heading: Option<String>,
}

fn blocks(workspace: &Workspace) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    for (module, items) in &workspace.0 {
        for item in items {
            let Item::Impl(block) = item else { continue };
            let implemented = block.trait_.as_ref().map(|(_, name, _)| print::tokens(name));
            let mut heading = implemented.map(|name| format!("impl {}", name.trim_end_matches("<'de>")));
            let subject = print::tokens(&block.self_ty);
            let text = format!("{} {subject}", heading.as_deref().unwrap_or_default());
            let mentioned: Vec<_> =
                print::words(&text).flat_map(|word| workspace.resolve(module, &[word.to_owned()])).collect();
            if !mentioned.iter().all(|found| is_declared_public(found.item)) {
                continue;
            }
            let mut owners = Vec::new();
            if let Type::Path(named) = &*block.self_ty {
                let path = Vec::from_iter(named.path.segments.iter().map(|step| step.ident.to_string()));
                owners = workspace.resolve(module, &path);
            }
            if owners.is_empty() {
                (owners, heading) = (mentioned, heading.map(|heading| format!("{heading} for {subject}")));
            }
            blocks.extend(owners.iter().map(|owner| Block {
                owner: owner.item,
                block,
                heading: heading.clone(),
            }));
        }
    }
    blocks
}

fn is_declared_public(item: &Item) -> bool {
    declaration(item).is_some_and(|(visibility, _)| is_public(visibility))
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("doc") && print::tokens(&list.tokens) == "hidden")
}

struct Lister<'a> {
    workspace: &'a Workspace,
    blocks: Vec<Block<'a>>,
    lines: BTreeSet<String>,
}

impl Lister<'_> {
    /// Lists what `module` exports as the members of `path`.
    fn module(&mut self, path: &str, module: &str) {
        let workspace = self.workspace;
        for item in &workspace.0[module] {
            if let Some((_, name)) = declaration(item) {
                self.item(&format!("{path}::{name}"), Found { module, item }, "");
            }
            let Item::Use(used) = item else { continue };
            if !is_public(&used.vis) {
                continue;
            }
            let conditions = print::conditions(&used.attrs);
            for import in imports(&used.tree, &[]) {
                let Some(name) = &import.name else {
                    let source = workspace.module(module, &import.path).expect("a glob of another project");
                    self.module(path, &source);
                    continue;
                };
                let (path, targets) = (format!("{path}::{name}"), workspace.resolve(module, &import.path));
                if targets.is_empty() {
                    self.lines.insert(format!("{path} is {}{conditions}", import.path.join("::")));
                }
                for target in targets {
                    self.item(&path, target, &conditions);
                }
            }
        }
    }

    fn item(&mut self, path: &str, Found { module, item }: Found<'_>, outer_conditions: &str) {
        let is_promised = is_declared_public(item) && !is_hidden(attributes(item));
        let Some((_, name)) = declaration(item).filter(|_| is_promised) else { return };
        let what = if matches!(item, Item::Mod(_)) {
            self.module(path, &format!("{module}::{name}"));
            "mod".to_owned()
        } else if crate_of(module) == crate_of(path) {
            self.implementations(path, item);
            self.describe(path, item)
        } else {
            format!("is {name} of {}", crate_of(module))
        };
        self.lines.insert(format!("{path} {what}{outer_conditions}{}", print::conditions(attributes(item))));
    }

    /// Lists an item's parts, and returns what its own line says.
    fn describe(&mut self, path: &str, item: &Item) -> String {
        match item {
            Item::Const(item) => format!("const: {}", print::tokens(&item.ty)),
            Item::Enum(item) => self.variants(path, item),
            Item::Fn(item) => print::signature(&item.sig),
            Item::Static(item) => format!("static: {}", print::tokens(&item.ty)),
            Item::Struct(item) => self.fields(path, item),
            Item::Trait(item) => self.methods(path, item),
            Item::Type(item) => {
                format!("type{} = {}", print::generics(&item.generics), print::tokens(&item.ty))
            }
            _ => panic!("the listing has no line for {path}"),
        }
    }

    fn fields(&mut self, path: &str, item: &ItemStruct) -> String {
        let mut names = BTreeSet::new();
        for (place, field) in item.fields.iter().enumerate().filter(|(_, field)| is_public(&field.vis)) {
            let name = field.ident.as_ref().map_or_else(|| place.to_string(), ToString::to_string);
            self.lines.insert(format!("{path}.{name}: {}", print::tokens(&field.ty)));
            names.insert(name);
        }
        let members =
            if names.len() < item.fields.len() { "{ .. }".to_owned() } else { closed(&item.attrs, names) };
        format!("struct{} {members}", print::generics(&item.generics))
    }

    fn variants(&mut self, path: &str, item: &ItemEnum) -> String {
        for variant in &item.variants {
            let name = &variant.ident;
            let fields = variant
                .fields
                .iter()
                .map(|Field { ident, colon_token, ty, .. }| quote!(#ident #colon_token #ty));
            let whole = match &variant.fields {
                Fields::Named(_) => quote!(#name { #(#fields),* }),
                Fields::Unnamed(_) => quote!(#name(#(#fields),*)),
                Fields::Unit => quote!(#name),
            };
            self.lines.insert(format!(
                "{path}::{}{}",
                print::tokens(whole),
                print::conditions(&variant.attrs)
            ));
        }
        let names = item.variants.iter().map(|variant| variant.ident.to_string()).collect();
        format!("enum{} {}", print::generics(&item.generics), closed(&item.attrs, names))
    }

    fn methods(&mut self, path: &str, item: &ItemTrait) -> String {
        let mut required = BTreeSet::new();
        for member in &item.items {
            let (name, what, has_default) = match member {
                TraitItem::Const(one) => {
                    (&one.ident, format!("const: {}", print::tokens(&one.ty)), one.default.is_some())
                }
                TraitItem::Fn(one) => (&one.sig.ident, print::signature(&one.sig), one.default.is_some()),
                TraitItem::Type(one) => (&one.ident, format!("type: {}", print::tokens(&one.bounds)), false),
                _ => panic!("the listing has no line for a member of {path}"),
            };
            self.lines.insert(format!("{path}::{name} {what}"));
            required.extend((!has_default).then(|| name.to_string()));
        }
        let (generics, bounds) = (print::generics(&item.generics), print::tokens(&item.supertraits));
        format!("trait{generics}: {bounds}, which requires {}", closed(&[], required))
    }

    /// A derived trait and a written one get the same line.
    fn implementations(&mut self, path: &str, item: &Item) {
        for derive in attributes(item).iter().filter(|attribute| attribute.path().is_ident("derive")) {
            let traits =
                derive.parse_args_with(Punctuated::<syn::Path, Token![,]>::parse_terminated).unwrap();
            self.lines.extend(traits.iter().map(|name| format!("{path} impl {}", print::tokens(name))));
        }
        for Block { block, heading, .. } in self.blocks.iter().filter(|block| std::ptr::eq(block.owner, item))
        {
            let outer = print::conditions(&block.attrs);
            self.lines.extend(heading.iter().map(|heading| format!("{path} {heading}{outer}")));
            for member in &block.items {
                let (line, attributes) = match (member, heading) {
                    (ImplItem::Type(one), Some(heading)) => {
                        (format!("{path} {heading}: {} = {}", one.ident, print::tokens(&one.ty)), &one.attrs)
                    }
                    (ImplItem::Const(one), None) if is_public(&one.vis) => {
                        (format!("{path}::{} const: {}", one.ident, print::tokens(&one.ty)), &one.attrs)
                    }
                    (ImplItem::Fn(one), None) if is_public(&one.vis) => {
                        (format!("{path}::{} {}", one.sig.ident, print::signature(&one.sig)), &one.attrs)
                    }
                    _ => continue,
                };
                if !is_for_tests(attributes) && !is_hidden(attributes) {
                    self.lines.insert(format!("{line}{outer}{}", print::conditions(attributes)));
                }
            }
        }
    }
}

/// All the members of something that cannot gain one.
fn closed(attributes: &[Attribute], names: BTreeSet<String>) -> String {
    if attributes.iter().any(|attribute| attribute.path().is_ident("non_exhaustive")) {
        return "#[non_exhaustive]".to_owned();
    }
    format!("{{ {} }}", Vec::from_iter(names).join(", "))
}
