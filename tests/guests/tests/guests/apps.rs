//! `--app`: users' own crates, with `std::net` and the thread that serves the device.

use std::fs;

use crate::comparison::assert_has;
use crate::launcher::Bench;

/// A folder of the checkout, quoted for a command line.
pub fn crate_at(folder: &str) -> String {
    shell_words::quote(&format!("{}/../../{folder}", env!("CARGO_MANIFEST_DIR"))).into()
}

#[test]
#[ignore = "slow: it builds another program"]
fn the_guides_program_writes_to_hermit_and_to_linux() {
    let bench = Bench::new();
    let app = crate_at("ibv-hermit/examples/first-write");
    let outcome = bench.succeed(&format!("pair --server linux-native --app {app}"));
    assert_eq!(outcome.output, "The write ended with: success\n");
    assert_has(&outcome.remarks, &["server: The client wrote: Hello from the other side"]);
}

#[test]
#[ignore = "slow: it builds another program"]
fn the_last_releases_program_still_writes() {
    // Its server fails unless it finds the greeting.
    let app = crate_at("tests/guests/apps/released-first-write");
    let outcome = Bench::new().succeed(&format!("pair --app {app}"));
    assert_eq!(outcome.output, "The write ended with: success\n");
}

#[test]
#[ignore = "slow: it builds the example for both systems"]
fn one_server_answers_several_clients() {
    let bench = Bench::new();
    let app = crate_at("ibv-hermit/examples/request-reply");
    for systems in ["", "--server linux-native", "--client linux-native"] {
        let outcome = bench.succeed(&format!("pair {systems} --idle halt --app {app}"));
        let replies = [0, 1, 2].map(|client| format!("REQUEST 100 OF CLIENT {client}\n"));
        assert_eq!(outcome.output, replies.concat());
        assert!(!outcome.remarks.contains("has failed"), "{}", outcome.remarks);
    }
}

#[test]
fn sockets_and_threads_behave_as_on_linux_and_a_spinning_program_sees_writes() {
    let bench = Bench::new();
    let app = crate_at("tests/guests/apps/sockets");
    for options in ["", "--cpus 2", "--client linux-native"] {
        assert_eq!(bench.succeed(&format!("pair {options} --app {app}")).output, "all is well\n");
    }
    let udp = format!("pair --server linux-native --env IBV_HERMIT_DNS=192.0.2.1 --app {app} udp");
    assert_eq!(bench.succeed(&udp).output, "all is well\n");
    let alone = bench.run(&format!("run --app {app} alone"));
    assert_eq!((alone.status, alone.output.as_str()), (7, "to standard output\n"), "{alone:#?}");
    assert!(alone.remarks.ends_with("to standard error\n"), "{alone:#?}");
}

#[test]
fn threads_on_two_cpus_open_and_close_descriptors_at_once() {
    let app = crate_at("tests/guests/apps/sockets");
    let outcome = Bench::new().succeed(&format!("run --cpus 2 --app {app} descriptors"));
    assert_eq!(outcome.output, "all is well\n");
}

#[test]
fn a_crate_that_cannot_be_built_is_explained() {
    let bench = Bench::new();
    bench.run("run --app nowhere").assert_failed(2, &["nowhere", "No such file"]);
    bench.run("run --app .").assert_failed(2, &["Cargo.toml"]);
    bench.run("pair --client linux --app .").assert_failed(2, &["linux-native"]);

    fs::create_dir(bench.folder().join("src")).unwrap();
    let write = |file, text| fs::write(bench.folder().join(file), text).unwrap();
    write("Cargo.toml", "[package]\nname = \"mine\"\nedition = \"2024\"\n");
    write("src/lib.rs", "");
    bench.run("run --app .").assert_failed(2, &["no program", "src/main.rs"]);
}

/// Runs the crate `streams`, and checks that its output and its status arrive as they were.
#[track_caller]
fn assert_streams_arrive(bench: &Bench, command: &str, repeats: usize, status: i32) {
    let app = crate_at("tests/guests/apps/streams");
    let mode = if command == "run" { "" } else { "pair" };
    let line = format!("{command} --app {app} {mode} {repeats} {status}");
    let outcome = bench.command(&line).output().unwrap();
    let written = |end: &[u8]| [&Vec::from_iter(0..=255).repeat(repeats), end].concat();
    let errors = String::from_utf8_lossy(&outcome.stderr);
    assert_eq!(outcome.status.code(), Some(status), "{errors}");
    assert!(outcome.stdout == written(b"\n\x1es0\nline\r\nlast"), "{outcome:?}");
    // Cargo speaks before it.
    assert!(outcome.stderr.ends_with(&written(b"\n\x1el\n\x1eelast")), "{errors}");
}

#[test]
fn a_programs_output_and_status_arrive_whole_and_what_would_be_lost_fails() {
    let bench = Bench::new();
    for (repeats, status) in [(1, 3), (8192, 0), (0, 64), (0, 255)] {
        assert_streams_arrive(&bench, "run", repeats, status);
    }
}

#[test]
#[ignore = "slow"]
fn the_same_holds_for_its_linux_build() {
    assert_streams_arrive(&Bench::new(), "pair --client linux-native", 4, 200);
}
