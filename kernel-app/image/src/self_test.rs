//! `selftest`: shows that the image boots, what its clock is, and how it ends when it breaks.

use hermit_perftest_bench::Console;
use ibv_hermit_platform::Machine;

pub fn run(arguments: &[String], console: &dyn Console) -> Result<(), String> {
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => console.output(&format!("Hermit is up: {}", Machine::calibrate().rate())),
        ["panic"] => panic!("selftest asked for it"),
        // SAFETY: the invalid opcode ends the guest, which is the point.
        ["fault"] => unsafe { std::arch::asm!("ud2", options(noreturn)) },
        _ => return Err("selftest takes nothing, `panic` or `fault`".into()),
    }
    Ok(())
}
