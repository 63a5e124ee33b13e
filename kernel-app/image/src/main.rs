//! The program in the unikernel: `[SETTINGS] PROGRAM FLAGS [SERVER]`.
//!
//! Built for Linux, it runs the same programs on the devices of libibverbs.

mod console;
#[cfg_attr(target_os = "hermit", path = "hermit.rs")]
#[cfg_attr(not(target_os = "hermit"), path = "linux.rs")]
mod os;
mod padding;
#[cfg(target_os = "hermit")]
mod self_test;

use std::process::ExitCode;

use hermit_perftest_bench::Threads;
use hermit_perftest_common::{Console, Environment, FAILED, WRONG_USAGE};
use hermit_perftest_launch::{Job, Record, Settings};
use ibv_hermit_system::{OpenError, SystemMemory};

use crate::console::Terminal;

/// An exit status and the message that explains it.
type Refusal = (u8, String);

fn main() -> ExitCode {
    #[cfg(target_os = "hermit")]
    let words: Vec<String> = std::env::args().skip(1).collect();
    #[cfg(target_os = "linux")]
    let words = os::command_line();
    let parsed = Settings::parse(&words);
    let mut console = Terminal::new(parsed.as_ref().is_ok_and(|(settings, _)| settings.records));
    console.mark(Record::Ready);
    let outcome = parsed.map_err(wrong_usage).and_then(|(settings, command)| {
        os::run_own(&words[..words.len() - command.len()], command, &console)
            .unwrap_or_else(|| run(settings, command, &mut console))
    });
    let status = outcome.unwrap_or_else(|(status, message)| {
        console.remark(&format!("error: {message}"));
        status
    });
    ExitCode::from(if status == 0 && console.has_lost_anything() { FAILED } else { status })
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

    match &job {
        job @ Job::Perftest(options) => {
            // The console is not `Sync`, so the exclusive reference moves to the other CPU.
            os::on_chosen_cpu(options, move || run_job(settings, job, console))
                .map_err(wrong_usage)?
        }
        _ => run_job(settings, &job, console),
    }
}

fn run_job(settings: Settings, job: &Job, console: &Terminal) -> Result<u8, Refusal> {
    let device = os::Device::open(&settings, job, console)?;
    let own = device.conditions().into_iter().map(|(name, value)| (name.into(), value));
    let conditions: Vec<_> = own.chain(settings.conditions).collect();
    let environment = Environment {
        context: device.context(),
        tcp: device.tcp(),
        console,
        conditions: &conditions,
    };
    Ok(match job {
        Job::Perftest(options) if options.threads() > 1 => {
            let threads = Threads {
                contexts: device.for_other_threads(),
                run: &|work, own| os::run_threads(options, work, own),
                rest: os::rest,
            };
            hermit_perftest_bench::run_on_threads(options, &environment, &threads)
        }
        Job::Perftest(options) => match device.second() {
            Some(second) => hermit_perftest_bench::run_on_two_ports(options, &environment, second),
            None => hermit_perftest_bench::run(options, &environment),
        },
        Job::Tool(command) => hermit_perftest_tools::run(command, &environment, &SystemMemory),
        Job::Print(_) => 0,
    })
}
