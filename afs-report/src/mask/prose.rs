//! Values in sentences: reasons, titles, warnings and a model's commentary.

use afs_core::words::{is_in_word, is_number, word_length};
use afs_core::{Discretion, Fidelity};

use super::{HIDDEN, Mask, TELLING_CHARS};

impl Mask {
    /// A sentence, which may quote SQL and may end in a failure.
    pub fn prose(&self, text: &str) -> String {
        if self.hides_nothing {
            return text.to_owned();
        } else if let Some(start) = text.strip_suffix(Fidelity::REMEDY) {
            return self.prose(start) + Fidelity::REMEDY;
        }
        let (own, quoted) = Discretion::split_sentence(text);
        self.without_secrets(self.without_literals(own)) + &self.server_message(quoted)
    }

    fn hides_quoted(&self, value: &str) -> bool {
        self.redact || self.secret.contains(value) || self.has_foreign_values && !self.is_written(value)
    }

    fn without_literals(&self, text: &str) -> String {
        let (mut shown, mut rest) = (String::new(), text);
        while let Some(first) = rest.chars().next() {
            let is_apostrophe = shown.ends_with(|c: char| is_in_word(c) || "\")".contains(c));
            let (length, hides) = if first == '\'' && !is_apostrophe || rest.starts_with("E'") {
                let (_, literal) = afs_sql::pieces(rest).next().unwrap_or((afs_sql::Piece::Unclosed, rest));
                (literal.len(), self.hides_quoted(&super::value(literal)))
            } else if let Some(length) = self.quoted_name(rest) {
                (length, false)
            } else if is_in_word(first) {
                let (word, after) = rest.split_at(word_length(rest));
                let is_compared = shown.trim_end_matches([' ', '-']).ends_with(['=', '<', '>']);
                let is_value = is_number(word) && !Discretion::is_figure(after);
                (
                    word.len(),
                    is_value && (self.secret.contains(word) || is_compared && self.hides_quoted(word)),
                )
            } else {
                (first.len_utf8(), false)
            };
            shown.push_str(if hides { HIDDEN } else { &rest[..length] });
            rest = &rest[length..];
        }
        shown
    }

    /// The length of the quoted name that starts a text, if it is one of the result's. It may look like a literal.
    fn quoted_name(&self, text: &str) -> Option<usize> {
        let (name, _) = text.strip_prefix('"')?.split_once('"')?;
        self.names.contains(&name.to_lowercase()).then_some(name.len() + 2)
    }

    /// For values that a sentence names without quotes.
    pub(super) fn without_secrets(&self, mut text: String) -> String {
        let mut lower = lower_in_place(&text);
        for secret in self.secret.iter().map(|secret| secret.trim_matches('%')) {
            if secret.chars().count() < TELLING_CHARS || is_number(secret) || HIDDEN.contains(secret) {
                continue;
            }
            let stands_alone = |at: &usize| {
                !lower[..*at].ends_with(is_in_word) && !lower[at + secret.len()..].starts_with(is_in_word)
            };
            let found: Vec<_> = lower.match_indices(secret).map(|(at, _)| at).filter(stands_alone).collect();
            for at in found.into_iter().rev() {
                text.replace_range(at..at + secret.len(), HIDDEN);
                lower.replace_range(at..at + secret.len(), HIDDEN);
            }
        }
        text
    }
}

/// Lower case, with every character where it was.
fn lower_in_place(text: &str) -> String {
    let lower =
        |c: char| c.to_lowercase().next().filter(|lower| lower.len_utf8() == c.len_utf8()).unwrap_or(c);
    text.chars().map(lower).collect()
}

#[cfg(test)]
mod tests {
    use super::super::tests::drawn;

    #[test]
    fn a_sentence_loses_drawn_values_and_keeps_its_apostrophes_and_figures() {
        let mask = drawn(false, "s = 'open' AND m = $1 AND k = $2", &["Émile Roy", "250"]);
        assert_eq!(
            mask.prose(
                "The tables' rows with s = 'open', m < 'Emj' and k >= 7 are ÉMILE ROY's: 250, in 250 ms."
            ),
            "The tables' rows with s = 'open', m < ‹hidden› and k >= ‹hidden› are ‹hidden›'s: ‹hidden›, in 250 ms."
        );
    }

    #[test]
    fn a_name_is_no_literal() {
        let mask = drawn(true, r#"SELECT 1 FROM "f(1) = 'x'""#, &[]);
        assert_eq!(mask.prose(r#"on "f(1) = 'x'" or "g(1)""#), r#"on "f(1) = 'x'" or "g(‹hidden›)""#);
    }

    #[test]
    fn redaction_reaches_literals_with_and_without_quotes() {
        let mask = drawn(true, "s LIKE '%acme%' AND k IN (4, 50)", &[]);
        assert_eq!(
            mask.prose("Few rows of Acme have k IN (4, 50) or n = E'a\\'b', so p4 saves 50% or 1.50x"),
            "Few rows of ‹hidden› have k IN (‹hidden›, ‹hidden›) or n = ‹hidden›, so p4 saves 50% or 1.50x"
        );
    }
}
