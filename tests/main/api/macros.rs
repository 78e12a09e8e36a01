//! Expands the macros that make public items, from their own definitions. An unknown macro fails the test.

use std::collections::BTreeMap;

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{ImplItem, Item, ItemImpl, ItemStruct, Macro};

/// These make nothing that another crate can use.
const PRIVATE: &[&str] = &["api", "borrowed", "freed_by", "saved", "scalar_field", "thread_local"];

/// What a macro's variables stand for.
type Values = Vec<(&'static str, TokenStream)>;

pub fn expand_all(modules: &mut BTreeMap<String, Vec<Item>>) {
    let mut bodies = BTreeMap::new();
    for item in modules.values().flatten() {
        let Item::Macro(definition) = item else { continue };
        let Some(name) = &definition.ident else { continue };
        let is_exported = definition.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export"));
        assert!(!is_exported, "the listing has no line for an exported macro such as {name}!");
        bodies.extend(groups(&definition.mac).last().map(|body| (name.to_string(), body.stream())));
    }
    for items in modules.values_mut() {
        let mut made = Vec::new();
        for item in items.iter_mut() {
            match item {
                Item::Macro(call) if call.ident.is_none() => {
                    made.extend(syn::parse2::<syn::File>(expand(&call.mac, &bodies)).unwrap().items);
                }
                Item::Impl(block) if block.trait_.is_none() => {
                    let members = block.items.iter().filter_map(|member| match member {
                        ImplItem::Macro(call) => Some(expand(&call.mac, &bodies)),
                        _ => None,
                    });
                    let more: ItemImpl = syn::parse2(quote!(impl Any { #(#members)* })).unwrap();
                    block.items.extend(more.items);
                }
                _ => {}
            }
        }
        items.extend(made);
    }
}

fn groups(call: &Macro) -> impl Iterator<Item = Group> {
    call.tokens.clone().into_iter().filter_map(|token| match token {
        TokenTree::Group(group) => Some(group),
        _ => None,
    })
}

fn expand(call: &Macro, bodies: &BTreeMap<String, TokenStream>) -> TokenStream {
    let name = call.path.segments.last().unwrap().ident.to_string();
    // Doc comments are in brackets, so they hold none of these.
    let mut names = call.tokens.clone().into_iter().filter(|token| matches!(token, TokenTree::Ident(_)));
    match name.as_str() {
        "section" => {
            let (section, fields) = (names.next().unwrap(), groups(call).last().unwrap());
            let declared: ItemStruct = syn::parse2(quote!(struct #section #fields)).unwrap();
            let rows = declared.fields.iter().map(|field| {
                vec![("field", field.ident.to_token_stream()), ("type", field.ty.to_token_stream())]
            });
            transcribe(bodies[&name].clone(), &[("name", section.into())], &Vec::from_iter(rows))
        }
        "text_conditions" => {
            let rows = names.map(|condition| vec![("name", TokenStream::from(condition))]);
            transcribe(bodies[&name].clone(), &[], &Vec::from_iter(rows))
        }
        known if PRIVATE.contains(&known) => TokenStream::new(),
        _ => panic!("{name}! may make public items: expand it in {}, or add it to PRIVATE there", file!()),
    }
}

/// An outer repetition is made once for each row, and an inner one left out. A variable that has no value, as
/// `$crate` and those for doc comments, stands for its own name.
fn transcribe(body: TokenStream, values: &[(&'static str, TokenStream)], rows: &[Values]) -> TokenStream {
    let is =
        |token: &TokenTree, sign: char| matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign);
    let (mut written, mut tokens) = (Vec::new(), body.into_iter());
    while let Some(token) = tokens.next() {
        if let TokenTree::Group(group) = &token {
            written.push(
                Group::new(group.delimiter(), transcribe(group.stream(), values, rows)).into_token_stream(),
            );
        } else if !is(&token, '$') {
            written.push(token.into_token_stream());
        } else {
            match tokens.next().unwrap() {
                TokenTree::Group(repeated) => {
                    let separator = tokens.by_ref().take_while(|token| !is(token, '*'));
                    let separator = Vec::from_iter(separator.map(|token| token.to_string())).concat();
                    for row in rows {
                        written.push(transcribe(repeated.stream(), &[values, row.as_slice()].concat(), &[]));
                        written.push(separator.parse().unwrap());
                    }
                }
                variable => {
                    let name = variable.to_string();
                    let value = values.iter().find(|(known, _)| *known == name);
                    written
                        .push(value.map_or_else(|| variable.into_token_stream(), |(_, value)| value.clone()));
                }
            }
        }
    }
    written.into_iter().collect()
}
