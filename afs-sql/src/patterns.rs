//! Strings that a pattern matches.

use regex_syntax::hir::{Class, Hir, HirKind};

/// What a class of characters gives, the plainest first.
const READABLE: &str = "abAB12cdCD340zZ9-_. 5678efghijklmnopqrstuvwxyEFGHIJKLMNOPQRSTUVWXY";

/// A string that a `LIKE` pattern matches, with `filler` for each `%`.
pub fn like_match(pattern: &str, filler: &str) -> String {
    let (mut text, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => text.push_str(filler),
            '_' => text.push('x'),
            '\\' => text.extend(characters.next()),
            other => text.push(other),
        }
    }
    text
}

/// A regular expression.
#[derive(Clone, Debug)]
pub struct Regex(Hir);

impl Regex {
    /// `None` where it cannot be read.
    pub fn new(pattern: &str) -> Option<Self> {
        regex_syntax::parse(pattern).ok().map(Self)
    }

    /// A match, in which a part repeats up to `slack` times more than it has to, and none past `longest` bytes.
    /// `choose` picks one of so many alternatives.
    pub fn example(&self, slack: u32, longest: usize, choose: &mut dyn FnMut(usize) -> usize) -> String {
        let mut writer = Writer { slack, longest, choose, text: String::new() };
        writer.write(&self.0);
        writer.text
    }
}

struct Writer<'a> {
    slack: u32,
    longest: usize,
    choose: &'a mut dyn FnMut(usize) -> usize,
    text: String,
}

impl Writer<'_> {
    fn write(&mut self, tree: &Hir) {
        match tree.kind() {
            HirKind::Literal(bytes) => self.text.push_str(&String::from_utf8_lossy(&bytes.0)),
            HirKind::Class(Class::Unicode(class)) => {
                let ranges = || class.ranges().iter().take_while(|range| range.start().is_ascii());
                let within = |c: &char| ranges().any(|range| (range.start()..=range.end()).contains(c));
                let readable = || READABLE.chars().filter(within);
                let chosen = readable().nth((self.choose)(readable().count().max(1)));
                self.text.extend(chosen.or(class.ranges().first().map(|range| range.start())));
            }
            HirKind::Repetition(repetition) => {
                let more = (self.choose)(self.slack as usize + 1) as u32;
                for _ in 0..repetition.min.saturating_add(more).min(repetition.max.unwrap_or(u32::MAX)) {
                    let before = self.text.len();
                    if before < self.longest {
                        self.write(&repetition.sub);
                    }
                    if self.text.len() == before {
                        break;
                    }
                }
            }
            HirKind::Capture(group) => self.write(&group.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.write(part)),
            HirKind::Alternation(choices) => {
                let chosen = (self.choose)(choices.len());
                self.write(&choices[chosen]);
            }
            _ => {}
        }
    }
}
