//! Syntax as one line of text, without what a caller cannot see.

use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Generics, Meta, Signature};

/// Paths lose their modules, so that a change of imports changes nothing.
pub fn tokens(syntax: impl ToTokens) -> String {
    let mut spaced = syntax.to_token_stream().to_string();
    for bracket in ["(", ")", "[", "]", "{", "}"] {
        spaced = spaced.replace(bracket, &format!(" {bracket} "));
    }
    let (mut text, mut words) = (String::new(), spaced.split_whitespace().peekable());
    while let Some(word) = words.next() {
        let is_module = word.starts_with(char::is_lowercase) && words.next_if_eq(&"::").is_some();
        let is_last_comma = word == "," && words.peek().is_none_or(|next| [")", ">", "}"].contains(next));
        if is_module || is_last_comma {
            continue;
        }
        let follows = |endings: &[&str]| endings.iter().any(|ending| text.ends_with(*ending));
        let is_attached = text.is_empty()
            || follows(&["(", "<", "[", "&", "?", "::"])
            || [")", ">", "]", ",", ":", ";", "::"].contains(&word)
            || (["(", "<"].contains(&word) && !follows(&["->", ",", ":", "="]));
        if !is_attached {
            text.push(' ');
        }
        text.push_str(word);
    }
    text
}

pub fn generics(generics: &Generics) -> String {
    let conditions = &generics.where_clause;
    tokens(quote!(#generics #conditions))
}

/// Without the names of the function and of its arguments.
pub fn signature(signature: &Signature) -> String {
    let Signature { constness, asyncness, unsafety, generics, inputs, output, .. } = signature;
    let inputs = inputs.iter().map(|input| match input {
        FnArg::Receiver(this) if this.reference.is_none() && this.colon_token.is_none() => quote!(self),
        FnArg::Receiver(this) => this.to_token_stream(),
        FnArg::Typed(argument) => argument.ty.to_token_stream(),
    });
    let conditions = &generics.where_clause;
    tokens(quote!(#constness #asyncness #unsafety fn #generics (#(#inputs),*) #output #conditions))
}

/// The `cfg`s that something is under, to put at the end of its line.
pub fn conditions(attributes: &[Attribute]) -> String {
    let condition = |attribute: &Attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => Some(format!(", if {}", tokens(&list.tokens))),
        _ => None,
    };
    attributes.iter().filter_map(condition).collect()
}

/// The identifiers in printed syntax.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}
