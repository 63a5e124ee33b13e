//! Runs one command after another on a machine that has no launcher.
//!
//! Each command gets a fresh copy of the kernel and the program. So one that panics or is
//! interrupted leaves nothing behind, and the program needs no loop of its own.

use core::{mem, slice};

use heapless::Vec;
use spin::mutex::SpinMutex;

use crate::built_in::{BuiltIn, MAX_LINE};
use crate::clock::Clock;
use crate::handover::{Handover, LIST};
use crate::pci::Function;
use crate::program::Program;
use crate::prompt::{Line, Prompt};
use crate::{machine, terminal};

const HELP: &str = "\
set WORDS   put these words before every later command; `set` alone takes them back
repeat COMMAND
            run it again and again, as a server should
reboot      restart the machine
help        show this again
Ctrl-C ends a command, and the arrow keys bring back earlier ones.
";

const WRONG_USAGE: u8 = 2;
/// A command that fails at once must not flood the console.
const PAUSE_AFTER_FAILURE_MS: u64 = 1000;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const MAX_DRIVEN: usize = 64;

/// The PCI functions that the running program has claimed.
static DRIVEN: SpinMutex<Vec<Function, MAX_DRIVEN>> = SpinMutex::new(Vec::new());

/// The callbacks that the kernel calls, always with interrupts off. `kernel/added/monitor.rs` has
/// the same layout.
#[repr(C)]
struct Services {
    write: unsafe extern "C" fn(*const u8, usize),
    interrupt_was_typed: extern "C" fn() -> bool,
    note_function: extern "C" fn(u64),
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

extern "C" fn note_function(address: u64) {
    let mut driven = DRIVEN.lock();
    if !driven.contains(&Function(address)) {
        driven.push(Function(address)).ok().expect("the program takes too many PCI functions");
    }
}

fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) =
        line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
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
    /// What the boot entry says beside a list of commands.
    of_boot_entry: &'a [u8],
    /// The arguments of the last `set` command.
    settings: Line,
}

impl Monitor<'_> {
    /// Runs a command. Returns its exit status, or `None` if it was interrupted.
    fn execute(&self, command: &[u8]) -> Option<u8> {
        if self.built_in.prefix.len() + command.len() > MAX_LINE {
            return refuse("a command has at most 8192 bytes, with its settings");
        }
        let lines = [self.built_in.prefix, self.of_boot_entry, &self.settings, command]
            .map(split_variables);
        let words =
            lines.iter().map(|line| line.0).chain([&b"--"[..]]).chain(lines.map(|line| line.1));
        let parts: Vec<_, 18> = words.flat_map(|words| [words, b" "]).collect();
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

    /// Runs `pass` until Ctrl-C or a wrong usage, which no repeat can cure.
    fn repeat(&mut self, mut pass: impl FnMut(&mut Self) -> Option<u8>) -> Option<u8> {
        loop {
            match pass(self)? {
                0 => {}
                WRONG_USAGE => return Some(WRONG_USAGE),
                _ => (!self.clock.wait(PAUSE_AFTER_FAILURE_MS, terminal::interrupt_was_typed))
                    .then_some(())?,
            }
        }
    }

    /// Shows a line as if it had been typed, and obeys it.
    fn enter(&mut self, line: &[u8]) -> Option<u8> {
        [b"> ", line, b"\n"].into_iter().for_each(terminal::write);
        self.obey(line)
    }

    /// Returns what [`execute`](Self::execute) does.
    fn obey(&mut self, line: &[u8]) -> Option<u8> {
        match first_word(line) {
            (b"", _) => {}
            (b"help", _) => self.help(),
            (b"reboot", _) => machine::reboot(),
            (b"set", words) => match Line::from_slice(words) {
                Ok(words) => self.settings = words,
                Err(_) => return refuse("`set` takes at most 1000 characters"),
            },
            (b"repeat", b"") => {
                return refuse("`repeat` needs a command, or commands before it in a list");
            }
            (b"repeat", command) => return self.repeat(|this| this.execute_shown(command)),
            _ => return self.execute(line),
        }
        Some(0)
    }

    fn execute_shown(&self, command: &[u8]) -> Option<u8> {
        [b"> ", command, b"\n"].into_iter().for_each(terminal::write);
        self.execute(command)
    }

    /// Obeys each line, also after a failure, and returns the highest exit status. A line `repeat` starts
    /// the list again.
    fn run_list(&mut self, list: &[u8]) -> Option<u8> {
        let list = list.strip_prefix(BYTE_ORDER_MARK).unwrap_or(list);
        if list.contains(&0) {
            return refuse("the list of commands is not plain text; save it as UTF-8");
        }
        let lines = list.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        let body = lines.clone().take_while(|&line| line != b"repeat");
        let pass = |this: &mut Self| {
            body.clone().try_fold(0, |worst, line| Some(this.enter(line)?.max(worst)))
        };
        match (body.clone().count(), lines.clone().count()) {
            (0, _) => refuse("the list has no command"),
            (before, all) if before < all => self.repeat(pass),
            _ => pass(self),
        }
    }
}

fn refuse(reason: &str) -> Option<u8> {
    terminal::print(format_args!("error: {reason}\n"));
    Some(WRONG_USAGE)
}

pub fn run(handover: &Handover, built_in: BuiltIn) -> ! {
    let clock = Clock::measure();
    terminal::open(handover.display, clock);
    let program = Program::place(handover);
    terminal::print(format_args!("\nHermit has {} MiB of memory.\n", program.memory_mib()));
    let mut monitor =
        Monitor { program, clock, built_in, of_boot_entry: b"", settings: Line::new() };

    let passed = handover.command_line.trim_ascii();
    let status = match LIST.lock().as_deref() {
        Some(list) => {
            monitor.of_boot_entry = passed;
            monitor.run_list(list)
        }
        // A command from GRUB or from QEMU's `-append` takes the place of the built-in ones.
        None if !passed.is_empty() => monitor.enter(passed),
        None if !built_in.command.is_empty() => monitor.enter(built_in.command),
        None if !built_in.list.is_empty() => monitor.run_list(built_in.list),
        None => {
            monitor.help();
            None
        }
    };
    if let Some(status) = status {
        machine::exit_if_possible(status);
    }
    let mut prompt = Prompt::default();
    loop {
        monitor.obey(prompt.read_line().trim_ascii());
    }
}
