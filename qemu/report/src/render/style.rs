//! How each system is drawn. Besides its colour it has a marker and a dash pattern, for print in grey.

use maud::{Markup, html};

use crate::{Column, Idle, Kernel, Place, Program, Stack};

/// The colours, and the rules for all that is drawn.
pub const FOR_DRAWINGS: &str = include_str!("drawing.css");

/// A circle, a square, a triangle, a diamond, a triangle on its tip and a cross, each around its start.
const MARKERS: [&str; 6] = [
    "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0",
    "m-2.8-2.8h5.6v5.6h-5.6z",
    "m0-4 3.8 6.6h-7.6z",
    "m0-4 4 4-4 4-4-4z",
    "m0 4 3.8-6.6h-7.6z",
    "m-1.2-4h2.4v2.8h2.8v2.4h-2.8v2.8h-2.4v-2.8h-2.8v-2.4h2.8z",
];
const DASHES: [&str; 5] = ["none", "7 3", "2 3", "9 3 2 3", "4 4"];

pub struct Style<'a> {
    pub name: &'a str,
    /// The CSS class that sets its colour.
    pub class: &'static str,
    pub marker: &'static str,
    pub dashes: &'static str,
}

fn colour(Column { system, .. }: &Column) -> &'static str {
    match (system.kernel, system.program, system.idle, system.place) {
        _ if system.stack == Stack::Floor => "floor",
        (.., Idle::Halt, _) if system.uses_vfio() => "same",
        _ if system.uses_vfio() => "same-spin",
        (Kernel::Hermit, _, Idle::Halt, _) => "hermit",
        (Kernel::Hermit, _, Idle::Spin, _) => "hermit-spin",
        (_, Program::App, ..) | (_, Program::Ours, _, Place::Guest) => "own",
        (_, Program::Ours, _, Place::Host) => "native-own",
        (_, Program::Stock, Idle::Halt, _) => "events",
        (_, Program::Stock, _, Place::Guest) => "stock",
        (_, Program::Stock, _, Place::Host) => "native",
    }
}

impl<'a> Style<'a> {
    pub fn of_each(columns: &'a [Column]) -> Vec<Self> {
        let style = |(index, column): (usize, &'a Column)| Self {
            name: &column.name,
            class: colour(column),
            marker: MARKERS[index % MARKERS.len()],
            dashes: DASHES[index % DASHES.len()],
        };
        columns.iter().enumerate().map(style).collect()
    }

    /// A piece of its line, 28 by 12, for a legend.
    pub fn sample(&self) -> Markup {
        html! { g class=(self.class) {
            polyline points="0,6 28,6" stroke-dasharray=(self.dashes) {}
            path.marker d={ "M14 6" (self.marker) } {}
        } }
    }
}
