//! The results for people and for spreadsheets.

mod csv;
mod html;
mod sentences;
mod terminal;

pub use self::csv::csv;
pub use self::html::html;
pub use self::terminal::text;
use crate::Flow;
use crate::matrix::{Entry, Matrix};

/// The nodes that have a row, and those that have a column. Only a matrix of all pairs has all nodes in both.
fn axes(matrix: &Matrix, is_square: bool) -> [Vec<usize>; 2] {
    let nodes = 0..matrix.nodes;
    [
        nodes
            .clone()
            .filter(|&node| is_square || matrix.as_client(node).next().is_some())
            .collect(),
        nodes.filter(|&node| is_square || matrix.as_server(node).next().is_some()).collect(),
    ]
}

/// How a flow compares with the rack, in the steps that the drawings tell apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shade {
    Unmeasured,
    Faster,
    Usual,
    Slow,
    Slower,
    Slowest,
    Failed,
}

impl Shade {
    const ALL: [Self; 7] = [
        Self::Unmeasured,
        Self::Faster,
        Self::Usual,
        Self::Slow,
        Self::Slower,
        Self::Slowest,
        Self::Failed,
    ];

    /// The slowdowns at which `Slow`, `Slower` and `Slowest` start.
    fn bounds(margin_percent: f64) -> [f64; 3] {
        let limit = 1.0 + margin_percent / 100.0;
        [limit, f64::max(1.5, limit), f64::max(3.0, limit)]
    }

    fn of(matrix: &Matrix, flow: Flow, margin_percent: f64) -> Self {
        let (entry, bounds) = (matrix.shown(flow), Self::bounds(margin_percent));
        match matrix.slowdown(entry) {
            None => Self::Unmeasured,
            Some(_) if entry == Entry::Failed => Self::Failed,
            Some(slowdown) if slowdown * bounds[0] < 1.0 => Self::Faster,
            Some(slowdown) => {
                Self::ALL[Self::Usual as usize
                    + bounds.iter().filter(|&&bound| slowdown > bound).count()]
            }
        }
    }

    fn meaning(self, margin_percent: f64) -> String {
        let [_, slower, slowest] = Self::bounds(margin_percent);
        match self {
            Self::Unmeasured => "not measured".into(),
            Self::Faster => "faster".into(),
            Self::Usual => format!("within {margin_percent}%"),
            Self::Slow => "slower".into(),
            Self::Slower => format!("over {slower}x slower"),
            Self::Slowest => format!("over {slowest}x slower"),
            Self::Failed => "failed".into(),
        }
    }
}
