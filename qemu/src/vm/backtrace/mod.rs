//! Names the functions and the lines at which a Hermit guest has failed.

mod symbols;
mod unwind;

pub(super) use self::symbols::Program;
use self::unwind::Stack;

const MOST_FRAMES: usize = 200;
/// The functions that report a failure, by how their names start. They are left out.
const MACHINERY: [&str; 11] = [
    "__restore_sigs",
    "__rust",
    "core::panicking",
    "core::ops::function",
    "ibv_hermit_libc::",
    "raise",
    "std::panic",
    "std::process::abort",
    "std::rt::",
    "std::sys::",
    "std::thread::lifecycle",
];
/// The functions that start a program or a thread. The backtrace ends before them.
const STARTS: [&str; 4] =
    ["enter_main", "__rust_begin_short_backtrace", "runtime_entry", "task_entry"];

/// The lines of the backtrace in a kernel's report. There are none without one.
pub fn describe(program: &[u8], report: &[u8]) -> Vec<String> {
    let Some((stack, program)) =
        Stack::parse(report).and_then(|it| Some((it, Program::parse(program)?)))
    else {
        return Vec::new();
    };
    let frames = std::iter::successors(Some(stack.top), |&frame| stack.caller_of(frame, &program));
    let places = Vec::from_iter(frames.take(MOST_FRAMES).map(|frame| frame.place));
    let mut lines = vec!["backtrace:".into()];
    for calls in places.chunk_by(PartialEq::eq) {
        for (name, place) in program.frames_at(calls[0]) {
            // This is musl's start of a thread.
            if name == "start" || STARTS.iter().any(|start| name.contains(start)) {
                return lines;
            } else if !MACHINERY.iter().any(|start| name.trim_start_matches('<').starts_with(start))
            {
                lines.push(format!(
                    "  {name}{}",
                    place.map(|place| format!(" at {place}")).unwrap_or_default()
                ));
            }
        }
        let least = if places.len() == MOST_FRAMES { "at least " } else { "" };
        lines.extend(
            (calls.len() > 1).then(|| format!("  the same, {least}{} more times", calls.len() - 1)),
        );
    }
    lines
}

/// Puts the function's name in the one line with which a kernel that has no channel reports a fault.
pub fn name_address(program: &[u8], line: String) -> String {
    let named = || {
        let address = line.strip_prefix("  at 0x")?.strip_suffix(" in the program's file")?;
        let (name, _) =
            Program::parse(program)?.frames_at(u64::from_str_radix(address, 16).ok()?).pop()?;
        Some(format!("  in {name}"))
    };
    named().unwrap_or(line)
}
