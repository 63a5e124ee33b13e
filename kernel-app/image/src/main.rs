//! The program in the unikernel: `[SETTINGS] PROGRAM FLAGS [SERVER]`.
//!
//! Built for Linux, it runs the same programs on libibverbs, or on our own drivers through VFIO.

mod clients;
mod console;
mod drivers;
#[cfg(target_os = "linux")]
mod libibverbs;
#[cfg_attr(target_os = "hermit", path = "hermit.rs")]
#[cfg_attr(not(target_os = "hermit"), path = "linux.rs")]
mod os;
mod padding;
#[cfg(target_os = "hermit")]
mod self_test;
mod stack;

use std::process::ExitCode;

use hermit_perftest_common::{Console, FAILED, WRONG_USAGE};
use hermit_perftest_launch::{Job, Record, Settings};
use ibv_hermit_system::OpenError;

use crate::console::Terminal;

/// An exit status and the message that explains it.
type Refusal = (u8, String);

fn main() -> ExitCode {
    let mut words = os::command_line();
    loop {
        let (status, stays_up) = execute(&words);
        match stays_up.then(os::next_command_line).flatten() {
            Some(next) => words = next,
            None => return status.into(),
        }
    }
}

/// Returns the exit status, and whether another command is to follow.
fn execute(words: &[String]) -> (u8, bool) {
    let parsed = Settings::parse(words);
    let has = |setting: fn(&Settings) -> bool| parsed.as_ref().is_ok_and(|(it, _)| setting(it));
    let mut console = Terminal::new(has(|it| it.records));
    let may_stay_up = has(|it| it.stay_up);
    console.mark(Record::Ready);
    let outcome = parsed.map_err(wrong_usage).and_then(|(settings, command)| {
        os::run_own(&words[..words.len() - command.len()], command, &console)
            .unwrap_or_else(|| run(settings, command, &mut console))
    });
    let status = outcome.unwrap_or_else(|(status, message)| {
        console.remark(&format!("error: {message}"));
        status
    });
    let status = if status == 0 && console.has_lost_anything() { FAILED } else { status };
    // After a failure the card's state is unknown, so the next command gets a fresh boot.
    let stays_up = may_stay_up && status == 0;
    if stays_up {
        console.mark(Record::Status(status));
    }
    (status, stays_up)
}

fn wrong_usage(message: String) -> Refusal {
    (WRONG_USAGE, message)
}

fn not_opened(error: OpenError) -> Refusal {
    let is_usage = matches!(error, OpenError::NoSuchDevice { .. });
    (if is_usage { WRONG_USAGE } else { FAILED }, error.to_string())
}

fn run(settings: Settings, command: &[String], console: &mut Terminal) -> Result<u8, Refusal> {
    #[cfg(target_os = "linux")]
    let command =
        &hermit_perftest_launch::resolve_server(command, os::resolve).map_err(wrong_usage)?;
    let job = Job::parse(command, os::read_file).map_err(wrong_usage)?;
    if let Job::Print(text) = &job {
        console.output(text);
        return Ok(0);
    }
    console.save_to(job.json_file());
    os::run(settings, &job, console)
}
