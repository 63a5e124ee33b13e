//! The Linux back end on soft-RoCE: against Hermit, and against stock perftest on the same Linux.

use hermit_perftest::linux::NATIVE_PATH;
use hermit_perftest::spec::{Card, Role};
use hermit_perftest_sim::programs::table_rows;

use crate::ipv6_and_groups::IPV6_GROUP;
use crate::linux_peer::LinuxPeer;

#[test]
#[ignore = "slow: each rule that rxe breaks costs a timeout"]
fn soft_roce_keeps_the_rules_of_the_verbs() {
    let program = std::fs::read(env!("CARGO_BIN_EXE_conformance")).unwrap();
    let output = LinuxPeer::boot_on(Card::Soft, 1500, &program).shell(NATIVE_PATH);
    assert!(output.contains("rxe keeps "), "{output}");
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn our_programs_run_on_linux() {
    let mut peer = LinuxPeer::boot(1500);
    meet_hermit(&mut peer);
    meet_stock_perftest(&mut peer);
    work_alone(&mut peer);
}

fn meet_hermit(peer: &mut LinuxPeer) {
    let lines = [
        "ib_write_lat -n 20 --pin_cores 0",
        "ib_send_bw -D 1 -s 1000 -c UD --cpu_util --numa_node 0",
        "ib_write_bw -n 20 -s 5000 -c UC -b",
        "ib_write_bw -n 200 -s 8 -l 100 -t 200",
        "ib_read_bw -n 20 -s 5000 -q 3 -R --data_validation",
        "ib_send_lat -n 20 -c UD -R",
        "ib_send_bw -n 20 -s 5000 --use-srq -e",
        "ib_atomic_lat -n 20 -A CMP_AND_SWAP -z",
        "ib_write_bw -n 20 -s 5000 --ipv6 --data_validation",
        &format!("ib_send_lat -n 20 -g {IPV6_GROUP}"),
        "multi_mr -c 16 -v",
        "sample_stream --count 100 --mode write",
        "sample_stream --count 100 --rate 200 --port_space UDP --poll_mode EVENT",
    ];
    for line in lines {
        for role in Role::BOTH {
            peer.pass(role, line, &format!("{NATIVE_PATH} {line}"));
        }
    }
}

fn meet_stock_perftest(peer: &mut LinuxPeer) {
    let script = |line| {
        format!(
            "{NATIVE_PATH} {line} >/dev/null & until grep -q ' 0A ' /proc/net/tcp; do usleep 20000; done
             {line} 192.0.2.1 && wait $!"
        )
    };
    let output = peer.shell(&script("ib_read_lat -s 100 -n 10 -F"));
    assert_eq!(table_rows(&output)[0][..2], [100.0, 10.0]);
}

fn work_alone(peer: &mut LinuxPeer) {
    peer.shell("ip link set lo up; echo 127.0.0.1 localhost >/etc/hosts");
    let mut run =
        |line: &str| peer.shell(&format!("cd /tmp; {NATIVE_PATH} {line} 2>&1; echo status $?"));
    for line in ["mr_reg", "mr_reg -m host -R", "mr_reg_time -n 50 -m pages"] {
        let output = run(line);
        assert!(output.ends_with("status 0"), "{output}");
    }
    let refusals = [
        ("mr_reg -m host", "dma-buf", 1),
        ("mr_reg -m device", "cannot open /dev/dri/card0", 1),
        ("ib_write_lat -d mlx5_9", "this side has rxe0", 2),
        ("ib_write_lat -c XRC", "rxe0 does not support XRC", 1),
        ("ib_write_lat -c DC", "rxe0 does not support DC", 2),
        ("ib_write_lat 192.0.2.1", "connection refused", 1),
        ("ib_write_lat localhost", "to 127.0.0.1 port 18515: connection refused", 1),
        ("ib_write_lat --pin_cores 9", "none of those CPUs", 2),
        ("ib_write_lat --numa_node 3", "no CPU belongs to node 3", 2),
        ("--ip 192.0.2.1/24 ib_write_lat", "on Linux leave it out", 2),
        ("--eth-mtu 4200 mr_reg", "on Linux leave it out", 2),
        ("mr_reg --out_json --out_json_file /none/a", "cannot write", 1),
    ];
    for (line, cause, status) in refusals {
        let output = run(line);
        assert!(
            output.contains(cause) && output.ends_with(&format!("status {status}")),
            "{output}"
        );
    }
    assert!(run("mr_reg --out_json && cat perftest_out.json").contains("\"read_verified\": true"));
}
