//! Programs written for the ibv_* ABI.

use std::process::Command;

use hermit_perftest::host::process::tie_to_this_thread;
use hermit_perftest::spec::Role;

use crate::apps::crate_at;
use crate::launcher::{Bench, Running};
use crate::linux_peer::LinuxPeer;

const TEST_APP: &str = "tests/guests/apps/verbs";

/// Runs the launcher where it can build rdma-sys for Linux. Returns its output.
fn with_rdma_core(bench: &Bench, line: &str) -> String {
    let launcher = bench.command(line);
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../abi/with-rdma-core"));
    tie_to_this_thread(&mut command).arg(launcher.get_program()).args(launcher.get_args());
    let outcome = Running::start(command).finish();
    assert_eq!(outcome.status, 0, "{line}\n{}", outcome.remarks);
    outcome.output
}

// In both examples each side compares every byte, and `pair` fails if either side does.

#[test]
#[ignore = "slow: it builds another program"]
fn one_rdma_sys_source_runs_on_hermit_and_on_linux() {
    let bench = Bench::new();
    let app = crate_at("ibv-hermit/examples/rdma-sys");
    for systems in ["", "--server linux-native", "--client linux-native"] {
        let output = with_rdma_core(&bench, &format!("pair {systems} --app {app}"));
        assert_eq!(output, "10000 bytes arrived intact\n");
    }
}

#[test]
#[ignore = "slow: it builds another program"]
fn a_crate_with_a_c_program_moves_data() {
    let outcome =
        Bench::new().succeed(&format!("pair --app {}", crate_at("ibv-hermit/examples/c")));
    assert_eq!(outcome.output, "10000 bytes arrived intact on soft0\n");
}

/// Each side talks only to itself.
#[test]
#[ignore = "slow: it builds another program for both systems"]
fn the_same_checks_pass_on_hermit_and_on_rdma_core() {
    let line = format!("pair --client linux-native --app {} checks", crate_at(TEST_APP));
    assert_eq!(with_rdma_core(&Bench::new(), &line), "all is well\n");
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn synchronous_endpoints_speak_to_stock_rping() {
    let mut peer = LinuxPeer::boot(1500);
    let rping = format!("--app {} rping", crate_at(TEST_APP));
    let (hermit, linux) = peer.pass(Role::Server, &rping, "rping -c -C 3 -v -V -a");
    assert_eq!(hermit.output.matches("rdma-ping-").count(), 3);
    assert_eq!(linux.output.join("\n").matches("ping data: rdma-ping-").count(), 3);
    let (_, linux) = peer.pass(Role::Client, &rping, "rping -s -v");
    assert!(linux.output.join("\n").contains("server ping data: greeting 2 from a unikernel"));
}
