//! Reads benchmark results, compares them, and renders them. It starts no guest and opens no file.
//!
//! Whatever is [read](read()) becomes a [`Comparison`], which is also the document of
//! `compare --json` and the source of every [rendering](render).
#![deny(unsafe_code)]

mod column;
mod comparison;
mod curve;
mod difference;
mod quantity;
mod read;
mod recorder;
pub mod render;
mod statistics;
mod summary;
mod system;
mod verdict;

pub use column::{Column, Contrast};
pub use comparison::{Comparison, Condition, Figure, Rating, Spread, Test};
pub use curve::Curve;
pub use difference::{Difference, Regressions};
pub use quantity::{Quantity, Reading, Unit};
pub use read::{Latency, Run, Transfer, read, read_app_output, read_own_json, read_stock_output};
pub use recorder::Recorder;
pub use statistics::median;
pub use system::{Idle, Kernel, Place, Program, Stack, System};
pub use verdict::{Method, Ratio, Verdict, factor_in_words};
