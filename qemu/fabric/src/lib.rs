//! Measures a set of nodes, and names the slow ones and the slow links.
//!
//! [`measure`] plans rounds by a [`Pattern`], has a [`Rack`] run them, and keeps the [`Results`] in a
//! [`Store`]. The crate starts no program, so a rack can also be a simulated one.

#![deny(unsafe_code)]

mod matrix;
mod measure;
mod pattern;
pub mod render;
mod results;
mod retest;
mod store;
mod suspects;

pub use measure::{Outcome, Rack, Stage, measure};
pub use pattern::{Flow, Pattern, Round};
pub use results::{Fault, Finding, Head, MAX_NODES, Plan, Results, Role, Subject};
pub use store::Store;
