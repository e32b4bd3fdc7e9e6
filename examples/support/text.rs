//! Between text and the tokens of an alphabet.

use wgpu_rnn::ndarray::{Array1, Array2, Axis};
use wgpu_rnn::{Error, Result};

/// What word processors and phones put in place of plain characters.
fn plain(character: char) -> Option<&'static str> {
    Some(match character {
        '‘' | '’' | 'ʼ' => "'",
        '“' | '”' => "\"",
        '‐' | '‑' | '–' => "-",
        '—' => "--",
        '…' => "...",
        '\t' | '\u{a0}' | '\u{202f}' => " ",
        '\r' | '\u{200b}' | '\u{feff}' => "",
        _ => return None,
    })
}

/// The tokens of a prompt, `[1, time]`. An empty prompt stands for the alphabet's first character,
/// which is the start of a line if it has one.
pub fn encode(prompt: &str, alphabet: &[char]) -> Result<Array2<u32>> {
    let token = |character: char| alphabet.iter().position(|&known| known == character);
    let mut tokens = Vec::new();
    for character in prompt.chars() {
        let own = token(character).map(|token| vec![token]);
        let replaced = || plain(character)?.chars().map(token).collect();
        tokens.extend(own.or_else(replaced).ok_or_else(|| {
            let shown = character.escape_debug();
            Error::Invalid(format!("the prompt holds “{shown}”, which the model has never seen"))
        })?);
    }
    tokens.resize(tokens.len().max(1), 0);
    Ok(Array1::from_iter(tokens.into_iter().map(|token| token as u32)).insert_axis(Axis(0)))
}

/// The text of some tokens. Control characters stay text, and do not drive a terminal.
pub fn decode(tokens: &Array2<u32>, alphabet: &[char]) -> String {
    let mut text = String::new();
    for character in tokens.iter().map(|&token| alphabet[token as usize]) {
        match character {
            code if code.is_control() && !"\n\t".contains(code) => text.extend(code.escape_debug()),
            character => text.push(character),
        }
    }
    text
}
