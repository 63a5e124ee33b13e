//! Shows that a long step is under way.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A spinner on a terminal, which goes when it is dropped; elsewhere one line.
#[must_use]
pub fn step(message: String) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    if spinner.is_hidden() {
        eprintln!("{message}");
    }
    spinner.set_style(
        ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
            .expect("the template is valid"),
    );
    spinner.set_message(message);
    // Seldom, since it shares the host's cores with a measurement.
    spinner.enable_steady_tick(Duration::from_millis(500));
    spinner
}
