//! A rule's `as`: the key as text with gaps, such as `vnet/{1}/{2}`.

use serde::{Deserialize, Serialize};

/// Text in which `{1}`, `{2}` and so on stand for values. Any other brace is plain text.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyTemplate(pub String);

/// A stretch of a template.
enum Piece<'a> {
    Text(&'a str),
    Gap(usize),
}

impl KeyTemplate {
    /// Numbers the gaps of a text such as `vnet/{group}/{network}`, from left to right.
    pub(super) fn from_named(named: &str) -> Self {
        let mut pieces = named.split('{');
        let mut numbered = pieces.next().unwrap_or_default().to_owned();
        for (number, piece) in (1..).zip(pieces) {
            let (_name, rest) = piece.split_once('}').unwrap_or_default();
            numbered.push_str(&format!("{{{number}}}{rest}"));
        }
        Self(numbered)
    }

    /// The first gap that so many values cannot fill.
    pub(super) fn gap_beyond(&self, value_count: usize) -> Option<usize> {
        self.pieces().into_iter().find_map(|piece| match piece {
            Piece::Gap(number) if number == 0 || number > value_count => Some(number),
            _ => None,
        })
    }

    /// The text with its gaps filled. A value is never searched for gaps of its own.
    pub fn fill(&self, values: &[&str]) -> String {
        let mut key = String::new();
        for piece in self.pieces() {
            match piece {
                Piece::Text(text) => key.push_str(text),
                Piece::Gap(number) => {
                    let value = number.checked_sub(1).and_then(|index| values.get(index));
                    key.push_str(value.unwrap_or(&""));
                }
            }
        }
        key
    }

    fn pieces(&self) -> Vec<Piece<'_>> {
        let mut pieces = Vec::new();
        let mut rest = self.0.as_str();
        while let Some((before, after)) = rest.split_once('{') {
            pieces.push(Piece::Text(before));
            let tail = after.trim_start_matches(|letter: char| letter.is_ascii_digit());
            let digits = &after[..after.len() - tail.len()];
            if let (Ok(number), Some(tail)) = (digits.parse(), tail.strip_prefix('}')) {
                pieces.push(Piece::Gap(number));
                rest = tail;
            } else {
                pieces.push(Piece::Text("{"));
                rest = after;
            }
        }
        pieces.push(Piece::Text(rest));
        pieces
    }
}
