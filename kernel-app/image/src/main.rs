//! The program in the unikernel: `[--ip CIDR] [--gateway IP] [--idle POLICY] PROGRAM FLAGS [SERVER]`.

mod console;
mod self_test;

use std::process::ExitCode;

use hermit_perftest_bench::options::{self, Request};
use hermit_perftest_bench::{Console, Environment, FAILED, WRONG_USAGE};
use hermit_perftest_launch::{Record, SELF_TEST, Settings};
use ibv_hermit::Context;
use ibv_hermit_platform::{Machine, OpenError, open_soft};

use crate::console::Serial;

/// An exit status and the message that explains it.
type Refusal = (u8, String);

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let parsed = Settings::parse(&words);
    let console = Serial { records: parsed.as_ref().is_ok_and(|(settings, _)| settings.records) };
    console.mark(Record::Ready(""));
    let outcome = parsed
        .map_err(wrong_usage)
        .and_then(|(settings, command)| run(settings, command, &console));
    ExitCode::from(outcome.unwrap_or_else(|(status, message)| {
        console.remark(&format!("error: {message}"));
        status
    }))
}

fn wrong_usage(message: String) -> Refusal {
    (WRONG_USAGE, message)
}

fn run(settings: Settings, command: &[String], console: &Serial) -> Result<u8, Refusal> {
    if let [name, arguments @ ..] = command
        && name == SELF_TEST
    {
        return self_test::run(arguments, console).map(|()| 0).map_err(wrong_usage);
    }
    let options = match options::parse(command).map_err(wrong_usage)? {
        Request::Run(options) => options,
        Request::Print(text) => {
            console.output(&text);
            return Ok(0);
        }
    };

    let ip = settings.ip_config(options.server()).map_err(wrong_usage)?;
    let machine = Machine::calibrate();
    let device = open_soft(machine, ip, settings.idle).map_err(|error| match error {
        OpenError::NoCard => {
            (FAILED, format!("{error}; give the guest a link with --net, or use `pair`"))
        }
        _ => (FAILED, error.to_string()),
    })?;
    let own = [
        ("clock", machine.rate().to_string()),
        ("idle_policy", settings.idle.name().into()),
        ("icrc_routine", device.crc().name().into()),
    ];
    let conditions: Vec<_> = own
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .chain(settings.conditions)
        .collect();

    let context = Context::new(device);
    let environment =
        Environment { context: &context, tcp: context.device(), console, conditions: &conditions };
    Ok(hermit_perftest_bench::run(&options, &environment))
}
