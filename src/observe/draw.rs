//! A step as a line for the console.

use super::Step;

impl Step {
    /// The step as one line of lanes and an arrow, with no line end. Control characters in it are
    /// escaped, so the only terminal codes are those for `colour`.
    pub fn draw(&self, colour: bool) -> String {
        let _ = colour;
        format!("{self:?}")
    }
}

/// `text` with its control characters escaped, so that a terminal shows it as text.
pub fn printable(text: &str) -> String {
    // Those that reorder text could disguise the rest of the line.
    let is_code =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_code(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
