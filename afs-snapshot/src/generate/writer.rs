//! Stand-ins: the text of a value of which only the form and the ordinal are known.

use std::fmt::Write;

use afs_core::{Synthetic, quote_element};
use afs_sql::patterns::Regex;

use super::domain::{Domain, Draw, Needs};
use super::order::{hash, salt, uniform};
use crate::{Axis, Form, Letters, Values};

/// No value is longer, and no array, whatever a file says.
const LONGEST: usize = 32 << 10;
/// The text that values are cut from is this many times as long as a long one, within these bytes.
const FILLER: (usize, usize, usize) = (64, 256, 16 << 10);
/// Prose draws on this many words, of which the first are by far the commonest.
const VOCABULARY: f64 = 2000.0;
/// Letters are taken away to keep stand-ins from matching a pattern, while this many are left.
const FEWEST_LETTERS: usize = 12;
/// How much more often than it has to a part of a pattern may repeat, which leaves room for millions of values.
pub(super) const SLACK: u32 = 10;
/// Ranges follow each other from 2020 on, or from zero.
const FIRST_DAY: i64 = 18_262;

pub(super) struct Writer {
    salt: u64,
    kind: Kind,
}

enum Kind {
    Nothing,
    Text(Text),
    Bytes(Text),
    Uuid(u64),
    Range(Axis),
    Matching(Regex),
    Array([u32; 5], Box<Domain>),
    Json(Box<Domain>),
    Object(Vec<(String, f64, Domain)>),
}

/// The ordinal in a few letters, which keeps values apart and in order, and then filler.
struct Text {
    letters: Vec<u8>,
    digits: u32,
    /// What spreads the ordinals over all first letters.
    stride: u64,
    lengths: [u32; 5],
    limit: usize,
    filler: String,
}

fn length(lengths: &[u32; 5], chance: f64) -> usize {
    let (quarter, within) = ((4.0 * chance) as usize, (4.0 * chance).fract());
    let (low, high) = (f64::from(lengths[quarter]), f64::from(lengths[quarter + 1]));
    // Great lengths are rare.
    ((low + (high - low) * if quarter == 3 { within * within } else { within }).round() as usize).min(LONGEST)
}

impl Text {
    fn new(
        alphabet: &str,
        has_words: bool,
        lengths: [u32; 5],
        limit: Option<u32>,
        distinct: u64,
        needs: Needs,
    ) -> Self {
        let mut letters = alphabet.as_bytes().to_vec();
        for word in needs.avoided.iter().map(|word| word.to_ascii_lowercase()) {
            let is_left = |letter: u8| letters.iter().any(|it| it.to_ascii_lowercase() == letter);
            if let Some(letter) =
                word.bytes().max().filter(|_| word.bytes().all(is_left) && letters.len() > FEWEST_LETTERS)
            {
                letters.retain(|it| it.to_ascii_lowercase() != letter);
            }
        }
        let (base, limit) = (letters.len() as u64, limit.map_or(LONGEST, |limit| limit.max(1) as usize));
        // One more than is needed leaves room for the common values, and for gaps.
        let needed = distinct.max(1).ilog(base) + 1;
        let digits = (needed + u32::from(needed < lengths[0])).min(limit as u32).min(u64::MAX.ilog(base));
        let (mut filler, mut count) = (String::new(), 0);
        while filler.len() < (FILLER.0 * lengths[4] as usize).clamp(FILLER.1, FILLER.2) {
            count += 1;
            let word = if has_words { VOCABULARY.powf(uniform(needs.salt, count)) as u64 } else { count };
            let spelling =
                (0..3 + hash(0, word) % 6).map(|at| letters[(hash(word ^ needs.salt, at) % base) as usize]);
            filler.extend(spelling.map(char::from).chain(has_words.then_some(' ')));
        }
        Self {
            stride: (base.pow(digits) / (2 * distinct).max(1)).max(1),
            letters,
            digits,
            lengths,
            limit,
            filler,
        }
    }

    fn write(&self, ordinal: u64, salt: u64, times: usize, text: &mut String) {
        let (base, mut code, mut spelled) =
            (self.letters.len() as u64, ordinal.wrapping_mul(self.stride), [0; 64]);
        let spelled = &mut spelled[..self.digits as usize];
        for letter in spelled.iter_mut().rev() {
            (*letter, code) = (self.letters[(code % base) as usize], code / base);
        }
        text.extend(spelled.iter().copied().map(char::from));
        let whole =
            length(&self.lengths, uniform(salt, ordinal)).min(self.limit).max(spelled.len().div_ceil(times))
                * times;
        let (mut start, mut missing) =
            ((hash(!salt, ordinal) % self.filler.len() as u64) as usize, whole - spelled.len());
        while missing > 0 {
            let part = &self.filler[start..(start + missing).min(self.filler.len())];
            text.push_str(part);
            (start, missing) = (0, missing - part.len());
        }
        // Checks often refuse a space at the end.
        if text.ends_with(' ') {
            text.pop();
            text.push(self.letters[0].into());
        }
    }
}

impl Writer {
    pub fn new(form: &Form, distinct: u64, needs: Needs) -> Self {
        let inner = |values: &Values, name: &str| {
            // Each of its values needs a rank, however many a row holds.
            let rows = needs
                .rows
                .max(super::domain::shrink(values.distinct(), needs.scale) as u64)
                .saturating_mul(4);
            Domain::new(
                values,
                Needs {
                    rows,
                    scale: needs.scale,
                    salt: salt(needs.salt, name),
                    avoided: needs.avoided,
                    ..Needs::default()
                },
            )
        };
        let kind = match form {
            Form::Listed | Form::Ordered(_) => Kind::Nothing,
            Form::Text { letters, lengths, limit } => {
                let alphabet = match letters {
                    Letters::Digits => "0123456789",
                    Letters::Upper => "ABCDEFGHIJKLMNOPQRSTUVWXYZ",
                    Letters::Lower | Letters::Words => "abcdefghijklmnopqrstuvwxyz",
                };
                Kind::Text(Text::new(alphabet, *letters == Letters::Words, *lengths, *limit, distinct, needs))
            }
            Form::Bytes { lengths } => Kind::Bytes(Text::new(
                "0123456789abcdef",
                false,
                *lengths,
                None,
                distinct,
                Needs { avoided: &[], ..needs },
            )),
            Form::Uuid => Kind::Uuid(u64::MAX / distinct.saturating_mul(2).max(1)),
            Form::Range(axis) => Kind::Range(*axis),
            Form::Matching(pattern) => Regex::new(pattern).map_or(Kind::Nothing, Kind::Matching),
            Form::Array { lengths, element } => Kind::Array(*lengths, inner(element, "element").into()),
            Form::Json { value } => Kind::Json(inner(value, "value").into()),
            Form::Object { fields } => {
                let field = |(field, at): (&crate::Field, usize)| {
                    let name =
                        field.name.clone().unwrap_or_else(|| format!("{}{at}", Synthetic::STAND_IN_KEY));
                    (
                        format!("{}:", serde_json::Value::from(&*name)),
                        field.share,
                        inner(&field.values, &name),
                    )
                };
                Kind::Object(fields.iter().zip(0..).map(field).collect())
            }
        };
        Self { salt: hash(needs.salt, 0), kind }
    }

    /// Whether JSON has its values in quotes.
    pub fn is_string(&self) -> bool {
        matches!(self.kind, Kind::Text(_) | Kind::Uuid(_) | Kind::Matching(_))
    }

    /// How many different values it can write.
    pub fn capacity(&self) -> u64 {
        match &self.kind {
            Kind::Text(text) | Kind::Bytes(text) => {
                (text.letters.len() as u64).pow(text.digits) / text.stride
            }
            _ => u64::MAX / 2,
        }
    }

    /// The bytes of a text that keep it apart from others, and the characters that it may have.
    pub fn room(&self) -> (usize, usize) {
        if let Kind::Text(text) = &self.kind {
            (text.digits as usize, text.limit)
        } else {
            (LONGEST, usize::MAX)
        }
    }

    pub fn write(&self, ordinal: u64, in_json: bool, text: &mut String) {
        let pick = |domain: &Domain, nth: u64| {
            domain.quantile(uniform(hash(self.salt, nth), ordinal)).map(Draw::Value)
        };
        let quote = (in_json && self.is_string()).then_some('"');
        text.extend(quote);
        match &self.kind {
            Kind::Nothing => text.push_str("null"),
            Kind::Text(words) => words.write(ordinal, self.salt, 1, text),
            Kind::Bytes(digits) => {
                text.push_str("\\x");
                digits.write(ordinal, self.salt, 2, text);
            }
            Kind::Uuid(stride) => {
                let jitter = hash(self.salt, ordinal);
                let (high, low) =
                    (ordinal.wrapping_mul(*stride).wrapping_add(jitter % stride), hash(jitter, 0));
                let (first, second, third) = (high >> 32, high as u32 >> 16, high as u16);
                let _ = write!(
                    text,
                    "{first:08x}-{second:04x}-{third:04x}-{:04x}-{:012x}",
                    low >> 48,
                    low << 16 >> 16
                );
            }
            Kind::Range(axis) => {
                let (first, unit) = axis.day().map_or((0, 1), |day| (FIRST_DAY * day, (day / 24).max(1)));
                let bound = |nth: u64| axis.print(first + (nth as i64).saturating_mul(unit));
                let _ = write!(text, "[{},{})", bound(ordinal), bound(ordinal + 1));
            }
            Kind::Matching(regex) => text.push_str(&example(regex, SLACK, hash(self.salt, ordinal))),
            Kind::Json(value) => match pick(value, 0) {
                Some(draw) => value.write(draw, true, text),
                None => text.push_str("{}"),
            },
            Kind::Array(lengths, element) => {
                let (mut one, start) = (String::new(), text.len());
                text.push(if in_json { '[' } else { '{' });
                for draw in (1..=length(lengths, uniform(self.salt, ordinal)))
                    .filter_map(|nth| pick(element, nth as u64))
                {
                    if text.len() - start > LONGEST {
                        break;
                    }
                    text.extend((text.len() > start + 1).then_some(','));
                    one.clear();
                    element.write(draw, in_json, &mut one);
                    let is_plain =
                        in_json || one.bytes().all(|byte| byte.is_ascii_digit()) && !one.is_empty();
                    if is_plain { text.push_str(&one) } else { text.push_str(&quote_element(&one)) }
                }
                text.push(if in_json { ']' } else { '}' });
            }
            Kind::Object(fields) => {
                text.push('{');
                let start = text.len();
                for ((name, share, values), nth) in fields.iter().zip(1..) {
                    if let Some(draw) =
                        pick(values, nth).filter(|_| uniform(hash(!self.salt, nth), ordinal) < *share)
                    {
                        text.extend((text.len() > start).then_some(','));
                        text.push_str(name);
                        values.write(draw, true, text);
                    }
                }
                text.push('}');
            }
        }
        text.extend(quote);
    }
}

/// The match of a pattern that a salt decides.
pub(super) fn example(regex: &Regex, slack: u32, salt: u64) -> String {
    let mut count = 0;
    regex.example(slack, LONGEST, &mut |choices| {
        count += 1;
        (hash(salt, count) % choices as u64) as usize
    })
}
