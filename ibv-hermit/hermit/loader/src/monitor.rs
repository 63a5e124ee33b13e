//! Runs one command after another on a machine that has no launcher.
//!
//! Each command gets a fresh copy of the kernel and the program. So one that panics or is
//! interrupted leaves nothing behind, and the program needs no loop of its own.

use core::{mem, slice};

use heapless::Vec;
use spin::mutex::SpinMutex;

use crate::built_in::BuiltIn;
use crate::clock::Clock;
use crate::handover::Handover;
use crate::pci::Function;
use crate::program::Program;
use crate::prompt::{Line, Prompt};
use crate::{machine, terminal};

const HELP: &str = "\
set WORDS   put these words before every later command; `set` alone takes them back
reboot      restart the machine
help        show this again
Ctrl-C ends a command, and the arrow keys bring back earlier ones.
";

const MAX_DRIVEN: usize = 64;

/// The PCI functions that the running program has claimed.
static DRIVEN: SpinMutex<Vec<Function, MAX_DRIVEN>> = SpinMutex::new(Vec::new());

/// The callbacks that the kernel calls, always with interrupts off. `kernel/added/monitor.rs` has
/// the same layout.
#[repr(C)]
struct Services {
    write: unsafe extern "C" fn(*const u8, usize),
    interrupt_was_typed: extern "C" fn() -> bool,
    note_function: extern "C" fn(u16),
    /// Takes the exit status, which is negative after a Ctrl-C.
    leave: unsafe extern "C" fn(i32) -> !,
}

static SERVICES: Services =
    Services { write, interrupt_was_typed, note_function, leave: leave_kernel };

unsafe extern "C" {
    fn leave_kernel(status: i32) -> !;
}

unsafe extern "C" fn write(start: *const u8, len: usize) {
    // SAFETY: the kernel passes the parts of a slice.
    terminal::write(unsafe { slice::from_raw_parts(start, len) });
}

extern "C" fn interrupt_was_typed() -> bool {
    terminal::interrupt_was_typed()
}

extern "C" fn note_function(address: u16) {
    let mut driven = DRIVEN.lock();
    if !driven.contains(&Function(address)) {
        driven.push(Function(address)).ok().expect("the program takes too many PCI functions");
    }
}

fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) =
        line.split_at(line.iter().position(|&byte| byte == b' ').unwrap_or(line.len()));
    (word, rest.trim_ascii_start())
}

/// Splits `[env=NAME=VALUE ...] [--] ARGUMENTS` into the kernel's part and the program's.
fn split_variables(line: &[u8]) -> (&[u8], &[u8]) {
    let mut rest = line;
    while rest.starts_with(b"env=") {
        rest = first_word(rest).1;
    }
    let variables = &line[..line.len() - rest.len()];
    match first_word(rest) {
        (b"--", arguments) => (variables, arguments),
        _ => (variables, rest),
    }
}

struct Monitor<'a> {
    program: Program<'a>,
    clock: Clock,
    built_in: BuiltIn,
    /// The arguments of the last `set` command.
    settings: Line,
}

impl Monitor<'_> {
    /// Runs a command. Returns its exit status, or `None` if it was interrupted.
    fn execute(&self, command: &[u8]) -> Option<u8> {
        let lines = [self.built_in.prefix, &self.settings, command].map(split_variables);
        let words =
            lines.iter().map(|line| line.0).chain([&b"--"[..]]).chain(lines.map(|line| line.1));
        let parts: Vec<_, 14> = words.flat_map(|words| [words, b" "]).collect();
        let status = self.program.run(&parts, self.clock.khz, Some(&raw const SERVICES as u64));
        for function in mem::take(&mut *DRIVEN.lock()) {
            function.stop(self.clock);
        }
        let status = u8::try_from(status).ok();
        match status {
            Some(status) => terminal::print(format_args!("[exit status {status}]\n")),
            None => terminal::write(b"\n[interrupted]\n"),
        }
        status
    }

    fn help(&self) {
        terminal::write(self.built_in.help);
        terminal::write(HELP.as_bytes());
        if !self.settings.is_empty() {
            [b"Now set: ", &self.settings[..], b"\n"].into_iter().for_each(terminal::write);
        }
    }

    fn obey(&mut self, line: &[u8]) {
        let (verb, rest) = first_word(line);
        match verb {
            b"" => {}
            b"help" => self.help(),
            b"reboot" => machine::reboot(),
            b"set" => self.settings = rest.iter().copied().collect(),
            _ => _ = self.execute(line),
        }
    }
}

pub fn run(handover: &Handover, built_in: BuiltIn) -> ! {
    let clock = Clock::measure();
    terminal::open(handover.display, clock);
    let program = Program::place(handover);
    terminal::print(format_args!("\nHermit has {} MiB of memory.\n", program.memory_mib()));
    let mut monitor = Monitor { program, clock, built_in, settings: Line::new() };

    // A command from GRUB or from QEMU's `-append` takes the place of the built-in one.
    let passed = handover.command_line.trim_ascii();
    match if passed.is_empty() { built_in.command } else { passed } {
        b"" => monitor.help(),
        command => {
            [b"> ", command, b"\n"].into_iter().for_each(terminal::write);
            if let Some(status) = monitor.execute(command) {
                machine::exit_if_possible(status);
            }
        }
    }
    let mut prompt = Prompt::default();
    loop {
        monitor.obey(prompt.read_line().trim_ascii());
    }
}
