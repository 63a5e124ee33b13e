//! `cc`, and C programs of our own, which are in `tests/guests/c`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::apps::crate_at;
use crate::comparison::assert_has;
use crate::launcher::Bench;

const FLAGS: &str = "-Wall -Wextra -Werror -libverbs -lrdmacm -lpthread -lm";

fn build(bench: &Bench, name: &str, optimisation: &str) {
    bench.shell(&format!(
        "hermit-perftest cc {optimisation} -o {name} \"$CHECKOUT/tests/guests/c/{name}.c\" {FLAGS}"
    ));
}

/// The result is `NAME-linux`.
fn build_for_linux(bench: &Bench, name: &str) {
    bench.shell(&format!(
        r#""$CHECKOUT/tests/abi/with-rdma-core" sh -c 'gcc -L"$LD_LIBRARY_PATH" "$@"' gcc -O2 -o {name}-linux "$CHECKOUT/tests/guests/c/{name}.c" {FLAGS}"#
    ));
}

fn the_c_library_passes(bench: &Bench, options: &str) {
    let ends = "--server-args '--role server' --client-args '--role client' --show-server";
    let outcome = bench.succeed(&format!(
        "pair {options} {ends} --env 'GREETING=a \"b\"' --output-dir out --app libc"
    ));
    assert_has(
        &outcome.output,
        &["server: all is well in the server\n", "all is well in the client\n"],
    );
    for role in ["server", "client"] {
        assert_eq!(
            bench.read(&format!("out/{role}/results/a b.txt")),
            format!("{role} a \"b\" 1.414\nend\n")
        );
    }
    fs::remove_dir_all(bench.folder().join("out")).unwrap();
}

#[test]
fn the_c_library_has_threads_alarms_sockets_and_files() {
    let bench = Bench::new();
    build(&bench, "libc", "-O2");
    the_c_library_passes(&bench, "");
    the_c_library_passes(&bench, "--cpus 2");
}

#[test]
#[ignore = "slow: it boots Linux twice"]
fn linux_does_what_that_test_expects() {
    let bench = Bench::new();
    build(&bench, "libc", "-O2");
    build_for_linux(&bench, "libc");
    for end in ["server", "client"] {
        the_c_library_passes(&bench, &format!("--{end} linux-native --linux-app libc-linux"));
    }
}

#[test]
fn all_that_the_headers_declare_links_and_a_lacking_call_is_named() {
    let bench = Bench::new();
    let functions = bench.shell(
        r#"printf '#include <%s>\n' infiniband/verbs.h rdma/rdma_verbs.h rdma/rsocket.h >all.c
        hermit-perftest cc -fsyntax-only -aux-info declared all.c
        grep -E '/(infiniband|rdma)/' declared | sed -E 's/^.*\*\/ //; s/ \(.*//; s/.*[ *]//' | sort -u >names
        { echo 'void *all[] = {'; sed 's/$/,/' names; echo '}; int main(int count, char **words) { return !all[count]; }'; } >>all.c
        hermit-perftest cc -o all all.c -libverbs -lrdmacm
        cat names"#,
    );
    assert!(functions.lines().count() > 200, "{functions}");
    assert_has(&functions, &["ibv_alloc_dm\n", "rdma_post_send\n", "rdma_join_multicast_ex\n"]);

    fs::write(
        bench.folder().join("forks.c"),
        "#include <unistd.h>\nint main(void) { return fork(); }\n",
    )
    .unwrap();
    assert_has(
        &bench.shell("! hermit-perftest cc forks.c 2>&1"),
        &["forks.c:2: undefined reference to `fork'"],
    );
    bench.run("run --app forks.c").assert_failed(2, &["forks.c", "cc"]);
}

fn verbs_pass(bench: &Bench, options: &str, server: &str) {
    let ends = format!("--server-args 'server {{{server}}}' --client-args 'client {{{server}}}'");
    assert_eq!(
        bench.succeed(&format!("pair {options} {ends} --app verbs")).output,
        "all is well\n"
    );
}

#[test]
fn windows_srq_limits_timestamps_and_own_queue_pairs_work_on_both_devices_and_over_ipv6() {
    let bench = Bench::new();
    build(&bench, "verbs", "-O2");
    verbs_pass(&bench, "", "server6");
    verbs_pass(&bench, "--device connectx-model", "server");
}

#[test]
#[ignore = "slow: it boots Linux four times"]
fn they_work_against_linux() {
    let bench = Bench::new();
    build(&bench, "verbs", "-O2");
    build_for_linux(&bench, "verbs");
    for (end, address) in [("server", "server"), ("client", "server6")] {
        for device in ["soft", "connectx-model"] {
            verbs_pass(
                &bench,
                &format!("--device {device} --{end} linux-native --linux-app verbs-linux"),
                address,
            );
        }
    }
}

#[test]
fn a_fault_an_overflow_an_assertion_and_a_panic_have_a_backtrace() {
    let bench = Bench::new();
    build(&bench, "failures", "-O0");
    for (how, words) in [
        ("fault", ["  fail at ", "failures.c:15", "failures.c:23"]),
        ("overflow", ["stack overflow", "  descend at ", "failures.c:11"]),
        ("overflow in-thread", ["stack overflow", "  descend at ", "failures.c:11"]),
        ("assertion in-thread", ["Assertion failed", "  fail at ", "failures.c:17"]),
    ] {
        let outcome = bench.run(&format!("run --app failures {how}"));
        assert_ne!(outcome.status, 0);
        assert_has(&outcome.remarks, &words);
    }
    let panicked =
        bench.run(&format!("run --app {} too many words", crate_at("tests/guests/apps/sockets")));
    assert_has(
        &panicked.remarks,
        &["too many arguments", "backtrace:", "::main at ", "src/main.rs:"],
    );
}

/// What gdb prints for `commands`, once it has run the launcher's script.
fn debug(bench: &Bench, arguments: &str, commands: &str) -> String {
    let mut command = bench.command(&format!("run --gdb {arguments}"));
    let mut launcher = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut remarks = BufReader::new(launcher.stderr.take().unwrap()).lines().map(Result::unwrap);
    let gdb = remarks.find_map(|line| Some(line.split_once("Run: ")?.1.to_owned())).unwrap();
    // The guest may end before gdb has acknowledged the reply to `detach`, which then fails.
    let output = bench.shell(&format!("{gdb} -batch {commands} -ex detach || true"));
    assert!(launcher.wait().unwrap().success(), "{output}");
    output
}

#[test]
fn gdb_stops_in_main_and_shows_variables() {
    let bench = Bench::new();
    build(&bench, "failures", "-O0");
    let commands = "-ex frame -ex 'break fail' -ex continue -ex 'print (char *)how' -ex backtrace";
    let output = debug(&bench, "--app failures none", commands);
    assert_has(&output, &["#0  main (argc=2", "\"none\"", "failures.c:23"]);

    let output = debug(&bench, "selftest devices", "-ex frame");
    assert_has(&output, &["hermit_perftest_image", "::main ()"]);
}

#[test]
#[ignore = "slow: it builds another program"]
fn the_latency_examples_run_and_compare_reads_their_figures() {
    let bench = Bench::new();
    bench.shell(
        r#"cp "$CHECKOUT"/ibv-hermit/examples/c-latency/* . && make CC="hermit-perftest cc""#,
    );
    assert_has(&bench.succeed("pair --app latency").output, &["median "]);
    let app = crate_at("ibv-hermit/examples/latency");
    let compared = bench.succeed(&format!("compare --runs 2 --app {app}"));
    assert_has(&compared.output, &["median", "Hermit", "Linux"]);
}
