//! Hermit against Debian's unmodified perftest on Linux's soft-RoCE, in both roles.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hermit_perftest::spec::Role;
use hermit_perftest_bench::Program;
use hermit_perftest_bench::options::{flag_reference, parse};
use hermit_perftest_sim::programs::table_rows;

use crate::ipv6_and_groups;
use crate::linux_peer::LinuxPeer;

/// The choices that Debian's perftest offers on rxe. The matrix takes one from each list.
const DIMENSIONS: [&[&str]; 8] = [
    &[
        "ib_write_bw",
        "ib_write_lat",
        "ib_read_bw",
        "ib_read_lat",
        "ib_send_bw",
        "ib_send_lat",
        "ib_atomic_bw",
        "ib_atomic_lat",
    ],
    &["-c RC", "-c UC", "-c UD"],
    &["", "-s 1", "-s 256", "-s 5001"],
    &["-n 40", "-D 1"],
    &["", "-b", "--reversed"],
    &["", "-q 3", "-l 4", "-t 7 -Q 3", "-o 3", "-A CMP_AND_SWAP"],
    &["", "-e", "--use-srq", "--mr_per_qp"],
    &["", "-m 256"],
];

/// Whether a command line is one that both sides take, and that stock perftest finishes.
fn is_supported(line: &str) -> bool {
    let has = |text| line.contains(text);
    let ours = parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>());
    let stock_refuses = (has("-D") && has("-e")) || (has("--use-srq") && !has("send"));
    // Its events loop waits once for each poll, and so sleeps with completions still in the queue.
    let stock_hangs = has("-e") && has("_bw") && (has("-b") || has("-q") || has("-Q") || has("-l"));
    let exceeds_the_mtu = has("UD") && has("-s 5001");
    let changes_nothing = has("_lat") && (has("-Q") || has("--mr_per_qp"));
    ours.is_ok() && !stock_refuses && !stock_hangs && !exceeds_the_mtu && !changes_nothing
}

/// Supported command lines among which every two choices that can meet do meet.
pub fn pairwise_matrix() -> Vec<String> {
    let extend = |cases: Vec<Vec<&'static str>>, choices: &&[&'static str]| {
        cases
            .iter()
            .flat_map(|case| choices.iter().map(move |choice| [&case[..], &[*choice]].concat()))
            .collect()
    };
    let mut cases = DIMENSIONS.iter().fold(vec![vec![]], extend);
    cases.retain(|case| is_supported(&case.join(" ")));
    let pairs_of = |case: &Vec<&'static str>| {
        let choices: Vec<_> = case.iter().copied().enumerate().collect();
        (0..choices.len())
            .flat_map(|first| (0..first).map(move |second| (first, second)))
            .map(|(first, second)| (choices[first], choices[second]))
            .collect::<Vec<_>>()
    };
    let mut unmet: BTreeSet<_> = cases.iter().flat_map(pairs_of).collect();
    let mut matrix = Vec::new();
    while !unmet.is_empty() {
        let best = cases
            .iter()
            .rev()
            .max_by_key(|case| pairs_of(case).iter().filter(|pair| unmet.contains(pair)).count())
            .unwrap();
        pairs_of(best).iter().for_each(|pair| _ = unmet.remove(pair));
        matrix.push(best.join(" ").split_whitespace().collect::<Vec<_>>().join(" "));
    }
    matrix
}

#[track_caller]
pub fn pass_in_both_roles(peer: &mut LinuxPeer, line: &str) {
    for role in Role::BOTH {
        let (hermit, linux) = peer.pass(role, line, line);
        let rows = [hermit.rows(), table_rows(&linux.output.join("\n"))];
        let program = Program::named(line.split(' ').next().unwrap()).unwrap();
        let sizes_and_counts =
            rows.each_ref().map(|rows| rows.iter().map(|row| (row[0], row[1])).collect::<Vec<_>>());
        let [ours, theirs] = &sizes_and_counts;
        if program.name.ends_with("lat") && program.fetches() {
            assert_eq!(ours.is_empty(), !theirs.is_empty(), "{line}: only one side measures");
        } else if line.contains("-D") {
            assert!(ours[0].0 == theirs[0].0 && ours[0].1 > 0.0, "{line} as the {role}: {rows:?}");
        } else {
            assert_eq!(ours.last(), theirs.last(), "{line} as the {role}");
        }
        assert!(!rows.concat().is_empty(), "{line} as the {role}");
    }
}

#[test]
#[ignore = "slow: it runs about a hundred tests"]
fn every_two_choices_work_together() {
    let matrix = pairwise_matrix();
    let mut peer = LinuxPeer::boot(1500);

    matrix.iter().for_each(|line| pass_in_both_roles(&mut peer, line));
}

#[test]
#[ignore = "slow: soft-RoCE takes long over each sweep"]
fn sweeps_and_the_remaining_flags_work_at_a_path_mtu_of_4096() {
    let mut peer = LinuxPeer::boot(4200);
    let lines = [
        "ib_write_bw -a -n 5",
        "ib_write_lat -a -n 5",
        "ib_read_bw -a -b -n 5",
        "ib_send_bw -a -c UD -n 5",
        "ib_send_lat -a -c UD -n 5",
        "ib_write_bw -n 100 -m 2048 -p 2000 -u 16 -x 1 -i 1 -N -F --report_gbits --perform_warm_up -Q 1",
        "ib_write_lat -n 100 -s 64 -I 64  --latency_gap 100 --tclass 104",
        "ib_send_bw -n 100 -s 512 -r 16 --recv_post_list 4 --rate_limit 2000 --rate_units p --rate_limit_type SW --burst_size 10",
    ];
    lines.into_iter().for_each(|line| pass_in_both_roles(&mut peer, line));
    ipv6_and_groups::pass(&mut peer);

    let help = peer.shell("for program in /usr/bin/ib_*; do $program -h; done; true");
    let known = flag_reference();
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    let flags = |text: &str| -> BTreeSet<_> {
        text.split(|letter| !is_part(letter))
            .filter(|word| word.starts_with("--"))
            .map(String::from)
            .collect()
    };
    assert!(flags(&help).len() > 80);
    assert_eq!(&flags(&help) - &flags(&known), BTreeSet::new(), "stock perftest has more flags");
}

/// Stock perftest's `--mmap` makes its buffer a file: the source area, then the target area.
#[test]
fn the_bytes_at_the_target_are_those_of_the_source() {
    const SIZE: usize = 20_001;
    let mut peer = LinuxPeer::boot(1500);
    for (program, hermits_role) in ["ib_write_bw", "ib_write_lat", "ib_send_bw", "ib_read_bw"]
        .into_iter()
        .flat_map(|program| Role::BOTH.map(|role| (program, role)))
    {
        peer.shell("dd if=/dev/zero of=/tmp/buffer bs=4096 count=16");
        let line = format!("{program} -s {SIZE} -n 20");
        let (hermit, _) = peer.pass(
            hermits_role,
            &format!("{line} --checksum"),
            &format!("{line} --mmap=/tmp/buffer"),
        );
        let buffer =
            BASE64_STANDARD.decode(peer.shell("base64 /tmp/buffer").replace('\n', "")).unwrap();

        // A read moves data out of the target area and into the source area.
        let target_area = if program == "ib_send_bw" { SIZE.next_multiple_of(64) } else { SIZE };
        let [from_hermit, from_linux] =
            if program == "ib_read_bw" { [0, target_area] } else { [target_area, 0] };
        let checksums = hermit
            .remarks
            .lines()
            .filter_map(|line| line.strip_prefix(" CRC-32 of the ")?.split_once(" buffers: "));
        let mut compared = 0;
        for (hermits_buffer, checksum) in checksums {
            let bytes = &buffer
                [if hermits_buffer == "source" { from_hermit } else { from_linux }..][..SIZE];
            assert_eq!(
                format!("{:08x}", crc32fast::hash(bytes)),
                checksum,
                "{program} as the {hermits_role}"
            );
            assert!(bytes.iter().any(|&byte| byte != 0));
            compared += 1;
        }
        assert_eq!(compared, if program == "ib_write_lat" { 2 } else { 1 });
    }
}

fn is_roce(frame: &[u8]) -> bool {
    frame.get(36..38) == Some(&4791u16.to_be_bytes()) && frame[23] == 17
}

#[test]
#[ignore = "slow: each lost packet costs a timeout"]
fn rc_survives_two_percent_loss() {
    let mut peer = LinuxPeer::boot(1500);
    let mut random = fastrand::Rng::with_seed(1);
    let (report_loss, losses) = std::sync::mpsc::channel();
    peer.switch.set_filter(move |frame| {
        !is_roce(frame) || random.f64() >= 0.02 || report_loss.send(()).is_err()
    });
    for line in [
        "ib_write_bw -s 8192 -n 100",
        "ib_read_bw -s 8192 -n 100",
        "ib_send_bw -s 8192 -n 100",
        "ib_atomic_bw -n 400",
        "ib_send_lat -n 200",
    ] {
        pass_in_both_roles(&mut peer, line);
        assert!(losses.try_iter().count() > 5, "{line}");
    }
}

#[test]
#[ignore = "slow: it waits for several timeouts"]
fn the_network_around_roce_works_and_its_faults_are_named() {
    let mut peer = LinuxPeer::boot(1500);
    let server = peer.bench.start(&peer.hermit_line("ib_write_lat")).wait_for("Waiting for client");
    assert!(peer.shell("ping -c 2 -i 0.1 -s 1400 192.0.2.2").contains("2 packets received"));
    drop(server);

    peer.bench
        .run(&peer.hermit_line("ib_write_lat 192.0.2.1"))
        .assert_failed(1, &["connection refused"]);
    let (hermit, _) = peer.meet(Role::Client, "ib_write_bw", "ib_write_bw -x 0");
    hermit.assert_failed(1, &["GID fe80::", "link-local", "::ffff:192.0.2.2", "-x 1"]);
    let (hermit, _) = peer.meet(Role::Server, "ib_write_bw -q 3", "ib_write_bw -q 2");
    hermit.assert_failed(1, &["3 QPs here and 2 at the peer"]);
    let (hermit, _) =
        peer.meet(Role::Client, "ib_write_bw -D 60", "timeout -s KILL 4 ib_write_bw -D 60");
    hermit.assert_failed(1, &["192.0.2.1"]);

    peer.switch.set_filter(|frame| !is_roce(frame));
    let (hermit, _) = peer.meet(Role::Client, "ib_write_bw", "ib_write_bw");
    hermit.assert_failed(1, &["retries ran out", "0 received", "firewall", "4791"]);
    peer.switch.set_filter(|_| true);

    // Linux is now a router with an address in Hermit's network, and answers ARP only for that one.
    peer.shell("ip address add 198.51.100.1/24 dev eth0 && echo 2 >/proc/sys/net/ipv4/conf/eth0/arp_ignore");
    peer.hermit_options = "--ip 198.51.100.2/24".into();
    peer.hermit_address = "198.51.100.2";
    peer.bench
        .run(&peer.hermit_line("ib_write_lat 192.0.2.1"))
        .assert_failed(1, &["no route", "--gateway"]);
    peer.hermit_options += " --gateway 198.51.100.1";
    let (hermit, _) = peer.pass(Role::Client, "ib_write_lat -n 20", "ib_write_lat -n 20 -x 1");
    assert!(hermit.output.contains("255:255:192:00:02:01"));
}
