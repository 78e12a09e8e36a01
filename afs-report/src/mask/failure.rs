//! Failures. A server's message can hold any value in any form, since a function may raise what it likes. So a
//! failure is shown only as far as it is made of the result's own names and of words that are listed here.

use super::prose::{is_figure, is_in_word, is_number, word_length};
use super::{HIDDEN, Mask};

/// The words of AFS's own reasons, and of the servers' commonest complaints.
const VOCABULARY: &str = "\
    a about access accessed act add advice advised after against aggregate ahead all allowed already also \
    ambiguous among an analyze and another answer answering any appear application applied apply are \
    argument as at back be because been before being bigint binder boolean both bring btree budget build \
    built busy but by calls can canceling cannot captured cast catalog change changed changes character \
    check checked clause closed column command concurrently confirmed connection constraint conversion \
    convert copied copy costliest could create creates cursor cut data database date deadlock declare \
    deeper delete denied detected did different disk division does double dry due duplicate during end \
    ended entry error exceeds exist exists expected expression extension failed fails faster field file \
    finish for foreign fork form found fresh from function functions gains generic given go gone got group \
    has have here hidden holds how idle if immutable in index input insert int32 integer interval into \
    invalid is it its json key larger left let level lightest limit line lock long longer lost make many \
    marked maximum may memory merge message missing more most must name near needed needs nests never new \
    no not nothing now null numeric of off on once one only operator or order other out outer over overflow \
    owner parameter parameters parse parser permission plan planner policy precision predicate prepared \
    psql query quote ran range reached read relation returned rewrite rewritten role rollback row rows run \
    runs s schema second security select server set setup short show size slower slows smallint so \
    something source space sql sqlstate stale starts statement statements stopped string subquery superuser \
    syntax table taken takes template temporary text than that the them then there this those time timeout \
    timestamp to too top transaction tried trigger type typographic under undo unique update use used users \
    uses using utility uuid value values violates waiting was were when where which whole whose with \
    without yes zero";
/// A number after one of these is no value.
const NUMBERED: [&str; 3] = ["line ", "column ", "SQLSTATE "];

impl Mask {
    /// Why something failed, in a server's words or in AFS's.
    pub fn failure(&self, message: &str) -> String {
        let is_name = |name: &str| self.names.contains(&name.to_lowercase());
        let (mut shown, mut rest) = (String::new(), message);
        while let Some(first) = rest.chars().next() {
            let is_quote = first == '"' || first == '\'' && !shown.ends_with(is_in_word);
            let (length, is_safe) = if is_quote {
                let inner = rest[1..].split_once(first).map(|(inner, _)| inner);
                let is_safe = inner.is_some_and(|inner| is_name(inner) || inner.split('.').all(is_name));
                (inner.map_or(0, |inner| inner.len() + 2), is_safe)
            } else if is_in_word(first) {
                let (word, after) = rest.split_at(word_length(rest));
                let is_safe = if is_number(word) {
                    is_figure(after) || NUMBERED.iter().any(|lead| shown.ends_with(lead))
                } else {
                    let is_known = VOCABULARY.split(' ').any(|known| known.eq_ignore_ascii_case(word));
                    (is_known || is_name(word)) && !self.is_secret_word(word)
                };
                (word.len(), is_safe)
            } else {
                (first.len_utf8(), first.is_ascii())
            };
            if !is_safe {
                // A value may hold quotes and spaces, so where it ends is not known.
                return shown + HIDDEN;
            }
            shown.push_str(&rest[..length]);
            rest = &rest[length..];
        }
        shown
    }

    fn is_secret_word(&self, word: &str) -> bool {
        word.len() >= super::TELLING_CHARS && self.secret.contains(&word.to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::drawn;

    #[test]
    fn a_failure_is_shown_up_to_its_first_value() {
        let mask = drawn(false, "SELECT r.metre FROM ride r", &[]);
        for whole in [
            r#"column "r.metre" does not exist (line 1, column 8)"#,
            "permission denied for table ride",
            "it was cut off after 2.50 s, with and without the advice",
            "it is not among the costliest statements (--top)",
            "another role's text is hidden",
        ] {
            assert_eq!(mask.failure(whole), whole);
        }
        for (message, start) in [
            (
                r#"invalid input syntax for type integer: "a" is "b""#,
                "invalid input syntax for type integer: ",
            ),
            (
                "Conversion Error: Could not convert string 'ann' to INT32",
                "Conversion Error: Could not convert string ",
            ),
            ("value 4111 is out of range", "value "),
            ("ann@example.test is over the limit", ""),
            ("no row for 安", "no row for "),
        ] {
            assert_eq!(mask.failure(message), format!("{start}‹hidden›"));
        }
        assert_eq!(mask.prose("q1 now fails: no ride for Ann\nRoy"), "q1 now fails: no ride for ‹hidden›");
    }
}
