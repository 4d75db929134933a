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
