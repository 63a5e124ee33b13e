//! Both systems under KVM, in a nested machine. No test opens the build machine's own `/dev/kvm`.

use std::process::Command;

use hermit_perftest::host;
use hermit_perftest::vm::QEMU;

use crate::launcher::{Bench, Running};
use crate::nested;

const KVM: &str = "Accelerator     : kvm";
/// Each step of `kvm/init`, its exit status, and what it must print.
const STEPS: [(&str, u8, &[&str]); 14] = [
    ("absent", 1, &["--accel kvm: there is no /dev/kvm"]),
    ("clock", 0, &["Trying whether Hermit boots under KVM"]),
    ("remembered", 0, &["the guests are emulated", "KVM failed: it timed out", ": tcg"]),
    ("explicit", 0, &[": kvm"]),
    ("expired", 0, &["Trying whether", ": kvm"]),
    ("halt", 0, &[KVM, "Idle policy     : halt", "Pinned to       : 1", "200000"]),
    ("spin", 0, &[KVM, "Idle policy     : spin"]),
    ("events", 0, &[KVM, "t_typical"]),
    ("cpus", 0, &[KVM, "Guest CPUs      : 2", "not pinned, since that takes 6 free cores"]),
    (
        "threads",
        0,
        &["CPU 0/KVM on 3", "qemu-system-x86 on 2", "CPU 0/KVM on 1", "qemu-system-x86 on 0"],
    ),
    ("queues", 0, &[KVM, "Link            : shared-memory", "Threads         : 2"]),
    ("vhost-net", 0, &["vhost-", KVM, "Threads         : 2", "160 messages"]),
    ("linux", 0, &[KVM, "t_typical"]),
    ("compare", 0, &["kvm, 1 vCPU", "vCPU on CPU 3 and I/O on CPU 2", "KVM polls", "Linux (halt)"]),
];

#[test]
#[ignore = "slow: KVM inside an emulator"]
fn both_systems_run_under_kvm() {
    let bench = Bench::new();
    bench.succeed("image --format linux-guest -o guest");
    let mut machine = nested::machine(&bench, Command::new(QEMU), include_str!("kvm/init"), "");
    machine.args(["-smp", "4"]);
    let mut running = STEPS.iter().fold(Running::start(machine), |running, (step, ..)| {
        running.wait_for(&format!("== {step}"))
    });
    // The comparison is long, and silent.
    running.timeout *= 4;
    let log = running.wait_for("== end").finish().output;
    println!("{log}");
    let outputs: Vec<_> = log.split("== ").skip(1).collect();
    for (output, (_, status, words)) in outputs.iter().zip(STEPS) {
        let ending = format!("status {status}");
        let is_right = output.contains(&ending) && words.iter().all(|words| output.contains(words));
        assert!(is_right, "no {words:?} or no {ending:?} in\n{output}");
    }
    let clock = outputs[1].split_once(" MHz").unwrap().0.rsplit(' ').next().unwrap();
    let error = clock.parse::<f64>().unwrap() * 1e3 / host::tsc_khz() as f64 - 1.0;
    assert!(error.abs() < 0.001 && !outputs[1].contains("emulated"), "{}", outputs[1]);
}
