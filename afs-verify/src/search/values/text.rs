//! Strings on either side of a constant or a pattern.

use afs_sql::patterns::{Regex, like_match};

use super::candidates::Candidates;
use super::clues::Clues;
use super::edges::SPELLED;

/// Longer text is an extreme, up to the second length.
const MAX_LENGTH: usize = 300;
pub(super) const LONGEST: u64 = 200_000;
/// How many words of a family's patterns are put in every order.
const MAX_WORDS: usize = 4;

pub(super) fn add(candidates: &mut Candidates, clues: &Clues) {
    let bounds = clues.bounds.iter().filter(|bound| **bound <= LONGEST).map(|bound| *bound as usize);
    let lengths = clues.constants.iter().filter_map(|constant| constant.parse().ok()).chain(bounds.clone());
    let lengths: Vec<usize> = lengths.filter(|&n| n <= MAX_LENGTH).take(3).collect();
    let long = bounds.filter(|length| *length > MAX_LENGTH).take(2);
    candidates.extremes.extend(long.flat_map(|n| [n - 1, n, n + 1]).map(|n| "a".repeat(n)));
    candidates.near.extend(clues.pieces());
    candidates.extremes.extend(SPELLED.iter().filter(|_| clues.reads_number).map(|it| (*it).to_owned()));
    let is_separator =
        |constant: &&String| constant.len() == 1 && !constant.starts_with(char::is_alphanumeric);
    let separators: Vec<_> = clues.constants.iter().filter(is_separator).collect();
    candidates
        .edges
        .extend(separators.iter().flat_map(|it| [format!("a{it}a"), format!("a{it}"), format!("{it}a")]));

    for constant in &clues.constants {
        if clues.regex {
            candidates.words.extend(constant.split(|c: char| !c.is_alphanumeric()).map(str::to_owned));
        } else if clues.searches && constant.parse::<f64>().is_err() {
            candidates.words.extend(constant.split('%').map(|word| like_match(word, "")));
        }
        let mut matches = if clues.regex { regex_matches(constant) } else { Vec::new() };
        if constant.contains(['%', '_']) {
            matches.extend([
                like_match(constant, ""),
                like_match(constant, "x"),
                like_match(constant, " b "),
            ]);
            candidates.near.extend([constant.clone(), like_match(constant, "é"), like_match(constant, "~")]);
            candidates.edges.extend(["😀", "zzzzzzzzzzzz", "\n"].map(|filler| like_match(constant, filler)));
        }
        if !constant.contains('%') {
            matches.push(constant.clone());
        }
        if let Some(text) = matches.first() {
            let mut shorter = text.clone();
            let last = shorter.pop();
            let capital = text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1));
            candidates.near.extend([
                capital.collect(),
                text.to_lowercase(),
                format!("{text}x"),
                format!("x{text}"),
            ]);
            candidates.near.extend([text.to_uppercase(), format!("{text} "), shorter.clone()]);
            let next = last.and_then(|last| char::from_u32(u32::from(last) + 1));
            candidates.far.extend(next.map(|next| format!("{shorter}{next}")));
            candidates.far.extend([format!(" {text}"), format!("0{text}"), format!("{text}{text}")]);

            // What a split, a concatenation, a substring or a text search would be looking at.
            let words: Vec<_> =
                text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            if words.len() > 1 {
                candidates.far.extend(words.iter().map(|word| (*word).to_owned()).chain([words.join(" ")]));
                candidates.far.push(words.iter().rev().copied().collect::<Vec<_>>().join(" "));
            }
            candidates.far.extend([format!("{text}s"), format!("b {text}")]);
            for separator in &separators {
                candidates.near.extend([format!("a{separator}{text}"), format!("{text}{separator}a")]);
                candidates.far.push(format!("a{separator}b{separator}{text}"));
                let halves = text
                    .split_once(separator.as_str())
                    .into_iter()
                    .chain(text.rsplit_once(separator.as_str()));
                candidates
                    .near
                    .extend(halves.flat_map(|(before, after)| [before.to_owned(), after.to_owned()]));
            }
            candidates
                .far
                .extend(lengths.iter().map(|start| format!("{}{text}", "x".repeat(start.saturating_sub(1)))));
        }
        candidates.exact.extend(matches);
    }
    for length in lengths {
        candidates.near.extend([length.saturating_sub(1), length, length + 1].map(|n| "a".repeat(n)));
        candidates.far.extend([
            "b".repeat(length),
            "A".repeat(length),
            "1".repeat(length),
            "é".repeat(length),
        ]);
        candidates.far.extend([length.saturating_sub(1), length + 1].map(|n| n.to_string()));
    }
}

/// The words of some patterns in other orders, and run into each other where one ends as the next begins.
pub(super) fn mixed(words: &[String]) -> Vec<String> {
    let mut few = Vec::new();
    for word in words.iter().map(String::as_str).filter(|word| !word.is_empty()) {
        few.extend((few.len() < MAX_WORDS && !few.contains(&word)).then_some(word));
    }
    let mut texts = Vec::new();
    for turn in (0..few.len()).filter(|_| few.len() > 2) {
        let mut order = few.clone();
        order.rotate_left(turn);
        texts.push(order.join(" "));
        order.reverse();
        texts.push(order.join(" "));
    }
    for (a, b) in few.iter().flat_map(|a| few.iter().map(move |b| (a, b))) {
        let shared = (1..=b.len()).rfind(|end| b.get(..*end).is_some_and(|start| a.ends_with(start)));
        texts.extend((a != b).then(|| format!("{a} {b}")));
        texts.extend(shared.map(|end| format!("{a}{}", &b[end..])));
    }
    texts
}

fn regex_matches(pattern: &str) -> Vec<String> {
    let Some(regex) = Regex::new(pattern) else { return Vec::new() };
    (0..8).map(|variant| regex.example(1, MAX_LENGTH, &mut |choices| variant % choices)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_matched() {
        assert_eq!(mixed(&["ab", "", "bc"].map(str::to_owned)), ["ab", "ab bc", "abc", "bc ab", "bc"]);
        assert_eq!(like_match(r"a\_%b_", "-"), "a_-bx");
        assert_eq!(regex_matches(r"^[A-Z]{2}-\d+(x|yy)$")[..2], ["AA-1x", "BB-22yy"]);
    }
}
