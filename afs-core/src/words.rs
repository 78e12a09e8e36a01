//! Where the words of a sentence end. All that hides values in prose must agree on this.

/// Whether a character can be part of a word or a name.
pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether a word is a number.
pub fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

/// The length of the word that starts a text. A decimal point is part of its number.
pub fn word_length(text: &str) -> usize {
    let continues = |&(at, c): &(usize, char)| {
        is_in_word(c) || c == '.' && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    text.char_indices().find(|found| !continues(found)).map_or(text.len(), |(at, _)| at)
}
