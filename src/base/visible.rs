//! Text that a person is shown. Users' text must not be able to drive a terminal, reorder what it
//! shows, or hide in it.

use std::fmt::Write;

/// The text with each control, invisible or direction-changing character written out, as in
/// `\u{202e}`. Newlines and tabs stay.
pub fn escaped(text: &str) -> String {
    rewrite(text, |character, shown| shown.extend(character.escape_default()))
}

/// The same for serialized JSON, in JSON's own escapes, so that it holds the same value.
pub fn escaped_json(json: &str) -> String {
    rewrite(json, |character, shown| {
        for unit in character.encode_utf16(&mut [0; 2]) {
            // Writing to a string cannot fail.
            let _ = write!(shown, "\\u{unit:04x}");
        }
    })
}

fn rewrite(text: &str, escape: impl Fn(char, &mut String)) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' | '\n' | '\t' => shown.push(character),
            // One such selector after a symbol only chooses between its emoji and its plain form.
            '\u{fe0e}' | '\u{fe0f}' if shown.ends_with(is_symbol) => shown.push(character),
            _ if character.is_control() || is_invisible(character) => escape(character, &mut shown),
            _ => shown.push(character),
        }
    }
    shown
}

fn is_symbol(character: char) -> bool {
    !(character.is_ascii() || character.is_alphanumeric() || is_invisible(character))
}

/// Unicode's format characters (category Cf), its line and paragraph separators, the code points
/// that it tells a renderer to ignore (Default_Ignorable_Code_Point), and the blank Braille cell.
fn is_invisible(character: char) -> bool {
    matches!(
        u32::from(character),
        0xAD | 0x34F
            | 0x600..=0x605
            | 0x61C
            | 0x6DD
            | 0x70F
            | 0x890..=0x891
            | 0x8E2
            | 0x115F..=0x1160
            | 0x17B4..=0x17B5
            | 0x180B..=0x180F
            | 0x200B..=0x200F
            | 0x2028..=0x202E
            | 0x2060..=0x206F
            | 0x2800
            | 0x3164
            | 0xFE00..=0xFE0F
            | 0xFEFF
            | 0xFFA0
            | 0xFFF0..=0xFFFB
            | 0x110BD
            | 0x110CD
            | 0x13430..=0x1343F
            | 0x1BCA0..=0x1BCA3
            | 0x1D173..=0x1D17A
            | 0xE0000..=0xE0FFF
    )
}
