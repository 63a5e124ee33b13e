//! A comparison for people and for spreadsheets.

mod csv;
mod html;
mod plot;
mod plots;
mod terminal;

pub use self::csv::csv;
pub use self::html::html;
pub use self::terminal::{ratios_only, terminal};

const WITHIN_NOISE: &str = "within noise";
const INTERVALS: &str = "Each figure is the median of its runs. A ratio has its 95% confidence \
    interval beside it, unless a side has a single run. It is \"within noise\" if that interval holds 1.";

/// Text for HTML and SVG, also inside an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
