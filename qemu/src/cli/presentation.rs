//! The options that `compare` and `report` share.

use std::path::PathBuf;

use clap::Args;
use hermit_perftest_outputs::Kind;
use hermit_perftest_report::{Comparison, render};

use super::values::parse_percent;
use crate::presentation::{Presentation, Rendering};

#[derive(Args)]
pub struct PresentationOptions {
    /// Print every figure, ratio and condition, and not only the answer
    #[arg(long)]
    details: bool,
    /// Print them as Markdown tables
    #[arg(long, conflicts_with = "details")]
    markdown: bool,
    /// Call two figures equal if they surely differ by less than this [default: 5]
    #[arg(long, value_name = "PCT", value_parser = parse_percent, allow_negative_numbers = true)]
    pub margin: Option<f64>,
    /// Give bandwidths in Gb/s
    #[arg(long = "report_gbits")]
    gigabits: bool,
    /// Also write every run, the distributions and the conditions to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the report as one web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Also write each plot as a file in this folder
    #[arg(long, value_name = "DIR")]
    pub svg: Option<PathBuf>,
}

impl PresentationOptions {
    /// Whether no option but `--html` was given.
    pub fn has_only_html(&self) -> bool {
        let has_switch = self.details || self.markdown || self.gigabits;
        !has_switch && self.margin.is_none() && self.json.is_none() && self.svg.is_none()
    }

    /// `usual` is what is printed unless an option asks for more.
    pub fn choose(&self, usual: Rendering) -> Presentation {
        let files: [(_, _, Rendering); 2] = [
            (&self.json, Kind::Comparison, Comparison::to_json),
            (&self.html, Kind::Html, render::html),
        ];
        let files = files
            .into_iter()
            .filter_map(|(path, kind, render)| Some((path.clone()?, kind, render)));
        Presentation {
            text: match (self.details, self.markdown) {
                (true, _) => render::details,
                (_, true) => render::markdown,
                _ => usual,
            },
            files: files.collect(),
            svg: self.svg.clone(),
            margin_percent: self.margin,
            gigabits: self.gigabits,
        }
    }
}
