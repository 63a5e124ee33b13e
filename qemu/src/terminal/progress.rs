//! Shows that a long step is under way.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::terminal::streams;

/// A spinner on a terminal, which goes when it is dropped; elsewhere one line.
#[must_use]
pub fn step(message: String) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    if spinner.is_hidden() {
        streams::eprint(&message);
    }
    spinner.set_style(
        ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
            .expect("the template is valid"),
    );
    spinner.set_message(message);
    // Ticks seldom, since the spinner shares the host's cores with a measurement.
    spinner.enable_steady_tick(Duration::from_millis(500));
    spinner
}

/// A bar of so many steps on a terminal, with the time that is left.
pub fn bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:20} {wide_msg} {eta} left");
    let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
    bar.with_finish(ProgressFinish::AndClear)
}

/// Where there is no terminal to show the bar, says in a line how far it has come.
pub fn announce(bar: &ProgressBar, stage: &str) {
    match bar.position() {
        _ if !bar.is_hidden() => {}
        0 => streams::eprint(stage),
        _ => streams::eprint(format_args!("{stage}, about {} left", HumanDuration(bar.eta()))),
    }
}
