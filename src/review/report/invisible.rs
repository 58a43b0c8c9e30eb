//! Characters that show as nothing, or that reorder their neighbours, written out as code points.

use std::fmt::Write;

/// Marks them everywhere in a page whose users' text is already escaped, so no field can be missed.
pub fn marked_in_html(page: &str) -> String {
    let mut marked = String::with_capacity(page.len());
    let mut in_tag = false;
    for character in page.replace("\r\n", "\n").chars() {
        in_tag = character == '<' || in_tag && character != '>';
        let code = u32::from(character);
        let _ = match is_invisible(character) {
            false => marked.write_char(character),
            true if in_tag => write!(marked, "[U+{code:04X}]"),
            true => write!(marked, r#"<mark class="invisible">U+{code:04X}</mark>"#),
        };
    }
    marked
}

fn is_invisible(character: char) -> bool {
    match character {
        '\n' | '\t' | ' '..='~' => false,
        // Fillers, joiners and variation selectors, which count as printable but draw nothing.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{2800}' | '\u{3164}'
        | '\u{ffa0}' => true,
        '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}' => true,
        // After a letter, Rust escapes what is not printable and leaves accents alone.
        _ => format!("a{character}").escape_debug().count() > 2,
    }
}
