//! Reading tokens from left to right.

use afs_core::{TableName, quote_ident};

use crate::lexer::{Token, TokenKind};

/// The tokens of one statement that are still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'t, 'a>(pub &'t [Token<'a>]);

impl<'t, 'a> Cursor<'t, 'a> {
    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Option<&'t Token<'a>> {
        self.0.split_off_first()
    }

    /// Takes these keywords and symbols, written with spaces between them, if all of them come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut rest = *self;
        let found = phrase.split(' ').all(|word| rest.take().is_some_and(|token| token.is(word)));
        if found {
            *self = rest;
        }
        found
    }

    pub fn name(&mut self) -> Option<String> {
        let name = self.0.first()?.name()?;
        self.take();
        Some(name)
    }

    /// A name with or without its schema.
    pub fn qualified(&mut self) -> Option<TableName> {
        let first = self.name()?;
        Some(if self.eat(".") { TableName::new(first, self.name()?) } else { TableName::new("", first) })
    }

    /// The inside of the parentheses that come next.
    pub fn group(&mut self) -> Option<Self> {
        let open = self.0.first().filter(|token| token.is("("))?;
        let close = 1 + self.0[1..].iter().position(|token| token.depth == open.depth)?;
        let inside = Self(&self.0[1..close]);
        self.0 = &self.0[close + 1..];
        Some(inside)
    }

    /// Takes the tokens before the first of these keywords that is outside brackets, or else all of them.
    pub fn until(&mut self, keywords: &[&str]) -> Self {
        let depth = self.0.first().map_or(0, |token| token.depth);
        let ends = |token: &Token| token.depth < depth || token.depth == depth && token.is_any(keywords);
        let (before, rest) = self.0.split_at(self.0.iter().position(ends).unwrap_or(self.0.len()));
        self.0 = rest;
        Self(before)
    }

    /// The rest without the parentheses around all of it.
    pub fn unwrapped(mut self) -> Self {
        loop {
            let mut rest = self;
            match rest.group() {
                Some(inside) if rest.is_done() => self = inside,
                _ => return self,
            }
        }
    }

    /// The rest as typed, with one space for each gap or comment.
    pub fn text(self) -> String {
        let mut text = String::new();
        let mut end = self.0.first().map_or(0, |token| token.start);
        for token in self.0 {
            text.extend([if token.start > end { " " } else { "" }, token.text]);
            end = token.end();
        }
        text
    }

    /// Whether the rest is the same SQL as `other`, whatever the spacing and the case of unquoted words.
    pub fn same_as(self, other: &[Token]) -> bool {
        let same = |(a, b): (&Token, &Token)| a.text == b.text || a.name().is_some() && a.name() == b.name();
        self.0.len() == other.len() && self.0.iter().zip(other).all(same)
    }

    /// The rest as a list of plain names.
    pub fn names(self) -> Option<Vec<String>> {
        self.items().map(|mut item| item.name().filter(|_| item.is_done())).collect()
    }

    /// The rest, cut at the commas that are outside brackets.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let depth = self.0.first().map_or(0, |token| token.depth);
        self.0.split(move |token| token.depth == depth && token.is(",")).map(Self)
    }

    /// What follows `SET`, as a setting's name and its unquoted value.
    pub fn setting(mut self) -> Option<(String, String)> {
        let _scope = self.eat("local") || self.eat("session");
        let name = if self.eat("time zone") {
            "timezone".to_owned()
        } else if self.eat("schema") {
            "search_path".to_owned()
        } else if self.eat("authorization") || self.eat("session authorization") {
            "role".to_owned()
        } else {
            let name = self.setting_name()?;
            (self.eat("=") || self.eat("to") || name == "role").then_some(name)?
        };
        let value = |item: Self| match item.0 {
            [number] if number.kind == TokenKind::Number => Some(number.text.to_owned()),
            [sign, number] if sign.is("-") && number.kind == TokenKind::Number => {
                Some(format!("-{}", number.text))
            }
            [text] => text.string().or_else(|| text.name()),
            _ => None,
        };
        let mut values = self.items().map(value).collect::<Option<Vec<_>>>()?;
        if name == "search_path" && !self.eat("default") {
            values.iter_mut().for_each(|schema| *schema = quote_ident(schema));
        }
        Some((name, values.join(", ")))
    }

    /// What follows `RESET`, as the setting that it stands for.
    pub fn reset(mut self) -> Option<(String, String)> {
        let name = if self.eat("time zone") {
            "timezone".to_owned()
        } else if self.eat("session authorization") {
            "role".to_owned()
        } else {
            self.setting_name()?
        };
        Some((name, "default".to_owned()))
    }

    fn setting_name(&mut self) -> Option<String> {
        let name = self.qualified()?;
        let name = if name.schema.is_empty() { name.name } else { format!("{}.{}", name.schema, name.name) };
        Some(name.to_lowercase())
    }
}
