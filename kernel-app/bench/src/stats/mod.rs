//! From time stamps to figures.

mod histogram;
mod peak;
mod samples;

pub use peak::Timeline;
pub use samples::{Samples, perftest_columns};
