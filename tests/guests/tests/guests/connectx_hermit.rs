//! Hermit's mlx5 driver on the ConnectX model. `tests/connectx-rig` has the cases that need no guest.

use std::fs;

use connectx_model::Record;
use connectx_model::probe::{self, Claim};
use hermit_perftest::linux;
use hermit_perftest::spec::Card;
use hermit_perftest_sim::programs::Outcome;
use hermit_perftest_tools::mr_reg_pattern;
use ibv_hermit_mlx5::layout;

use crate::apps::crate_at;
use crate::comparison::assert_has;
use crate::interoperation::pass_in_both_roles;
use crate::launcher::{Bench, Running};
use crate::linux_peer::LinuxPeer;

#[test]
fn the_drivers_fields_and_opcodes_are_those_of_linuxs_header() {
    let mut claims = Vec::new();
    for structure in layout::structures() {
        claims.push(Claim::size(structure.name, structure.bits));
        for (name, field) in structure.fields {
            claims.extend(Claim::field(structure.name, name, field.offset, field.width));
        }
    }
    for op in layout::commands() {
        claims.push(Claim::constant(&format!("MLX5_CMD_OP_{}", op.name), op.code.into()));
        for (direction, bits) in ["in", "out"].into_iter().zip(op.bits) {
            claims.push(Claim::size(&format!("{}_{direction}", op.structures), bits));
        }
    }
    assert!(claims.len() > 800);
    assert_eq!(probe::check(&linux::mlx5_headers().unwrap(), &claims).unwrap(), [""; 0]);
}

#[test]
fn the_driver_passes_against_linux_on_soft_roce_in_both_roles() {
    let mut peer = LinuxPeer::boot(1500);
    peer.hermit_options += " --device connectx-model";
    for line in [
        "ib_write_bw -n 20 -s 5001",
        "ib_read_bw -n 20 -s 5001",
        "ib_send_lat -n 20 -e",
        "ib_atomic_lat -n 20",
        "ib_write_bw -n 20 -s 64 -R",
    ] {
        // rxe would ask for 128 outstanding reads, and a ConnectX has 16.
        let reads = if line.contains("read") || line.contains("atomic") { "-o 16" } else { "" };
        pass_in_both_roles(&mut peer, &format!("{line} {reads}"));
    }
}

/// Stock perftest tells the numbers of its DC targets only in the second round of keys.
#[test]
#[ignore = "slow: it boots Linux on the model once more"]
fn xrc_and_dc_pass_against_stock_perftest_on_the_model() {
    let mut peer = LinuxPeer::boot_on(Card::ConnectxModel, 1500, linux::OWN_PROGRAM);
    peer.hermit_options += " --device connectx-model";
    for line in [
        "ib_write_bw -c DC -s 3000 -q 2",
        "ib_send_bw -c DC -s 3000",
        "ib_read_bw -c DC -s 3000 -b",
        "ib_write_lat -c DC",
        "ib_send_lat -c DC",
        "ib_atomic_lat -c DC",
        "ib_send_bw -c XRC -s 3000",
        "ib_write_bw -c XRC -s 3000 -b -q 2",
    ] {
        pass_in_both_roles(&mut peer, &format!("{line} -n 20"));
    }
}

/// It must succeed, and the card of each guest must have been shut down without a complaint.
/// Returns the records of all cards too.
#[track_caller]
fn succeed_cleanly(bench: &Bench, line: &str) -> (Outcome, Vec<Record>) {
    let traces = tempfile::tempdir().unwrap();
    let mut command = bench.command(line);
    command.env("CONNECTX_MODEL_TRACE", traces.path());
    let outcome = Running::start(command).finish();
    assert_eq!(outcome.status, 0, "{line}: {outcome:#?}");
    let mut all = Vec::new();
    for file in fs::read_dir(traces.path()).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        all.extend(text.lines().map(|line| serde_json::from_str::<Record>(line).unwrap()));
        assert_eq!(all.last().and_then(Record::essence).expect(line).0, "DISABLE_HCA", "{line}");
    }
    assert!(!all.is_empty() && !all.iter().any(Record::is_complaint), "{line}: {outcome:#?}");
    (outcome, all)
}

#[test]
fn two_guests_pass_on_each_variant() {
    let bench = Bench::new();
    for (variant, line, banner) in [
        ("", "--eth-mtu 4200 ib_write_lat -n 20", "4096[B]"),
        ("-vf", "ib_send_bw -n 20 -s 3000 -e --data_validation", "ConnectX-4 Lx VF"),
        (
            "",
            "--model cx6dx --vlan 7 --dscp-prio 26:3 --pfc 3 ib_send_lat -n 20",
            "trust dscp; PFC 3; pause off",
        ),
        ("-ib", "ib_read_bw -n 20 -s 9000 --data_validation", "LID 0x201"),
        (
            "",
            "ib_atomic_bw -n 200 -c DC -O --masked_atomics 0x8080 --data_validation",
            "all 400 messages",
        ),
    ] {
        let (outcome, records) =
            succeed_cleanly(&bench, &format!("pair --device connectx-model{variant} {line}"));
        assert!(
            outcome.output.contains("mlx5_0")
                && [&outcome.output, &outcome.remarks].iter().any(|text| text.contains(banner)),
            "{outcome:#?}"
        );
        assert_eq!(outcome.rows().len(), 1, "{}", outcome.output);
        assert!(records.iter().any(|record| matches!(record, Record::BlueFlame { .. })), "{line}");
    }
}

/// One message at a time takes 40 ms there and back, so 2 s hold at most 50 for each port.
#[test]
#[ignore = "slow"]
fn a_delay_is_on_the_links_of_both_ports() {
    let line = "pair --device connectx-model --delay 20ms ib_write_bw -O -D 2 -t 1 -s 1000";
    let (outcome, _) = succeed_cleanly(&Bench::new(), line);
    let messages = outcome.rows()[0][1];
    assert!((1.0..=110.0).contains(&messages), "{}", outcome.output);
}

#[test]
fn the_first_contact_shows_the_card_tests_it_and_reports_a_failure() {
    let bench = Bench::new();
    let run = "run --device connectx-model --model cx6dx selftest";
    let devices = succeed_cleanly(&bench, &format!("{run} devices")).0.output;
    assert_has(
        &devices,
        &["15b3:101d", "mlx5_0", "ConnectX-6 Dx", "02:00:c0:00:02:01", "Gb/s", "192.0.2.1"],
    );
    let steps = succeed_cleanly(&bench, &format!("{run} card")).0.output;
    assert!(
        steps.lines().count() > 6 && steps.lines().all(|line| line.starts_with("ok ")),
        "{steps}"
    );
    assert_has(&steps, &["bring-up", "write", "read", "send", "fetch-and-add", "teardown"]);

    let mut command = bench.command(&format!("{run} card"));
    command.env("CONNECTX_MODEL_FAULT", "fail:RTR2RTS_QP");
    let outcome = Running::start(command).finish();
    assert_eq!(outcome.status, 1);
    assert_has(
        &outcome.output,
        &["FAILED ", "---- Report ----", "firmware 22.", "< RTR2RTS_QP", " 00: 101d15b3"],
    );
}

#[test]
#[ignore = "slow: links take seconds"]
fn guests_pass_on_both_products_with_all_faults_at_once() {
    let bench = Bench::new();
    let faults = "slow-link:2000,flap:300,slow-firmware:2,refuse-optional,syndrome:5,refuse-pages:5,no-mac,no-write-combining";
    for card in ["connectx-model", "connectx-model-vf"] {
        for model in ["cx4", "cx6dx"] {
            let mut command = bench.command(&format!(
                "pair --device {card} --model {model} ib_send_bw -n 50 -s 3000 --data_validation"
            ));
            command.env("CONNECTX_MODEL_FAULT", faults);
            let outcome = Running::start(command).finish();
            assert!(
                outcome.status == 0 && outcome.remarks.contains("Write combining : false"),
                "{outcome:#?}"
            );
        }
    }
}

#[test]
fn the_card_writes_to_the_bar_of_another_device_and_its_commands_can_be_traced() {
    let bench = Bench::new();
    let line = "run --device connectx-model --trace-hca --shared-file bar mr_reg -m shared -S 9000";
    let (outcome, records) = succeed_cleanly(&bench, line);
    let found = fs::read(bench.folder().join("bar")).unwrap();
    assert!(found[..9000].iter().copied().eq((0..9000).map(mr_reg_pattern)));
    let commands = records.iter().filter(|record| matches!(record, Record::Command { .. }));
    assert_eq!(
        outcome.remarks.matches("mlx5_0: > ").count(),
        commands.count(),
        "{}",
        outcome.remarks
    );
}

#[test]
fn a_program_that_only_spins_is_served_and_its_card_shut_down() {
    let bench = Bench::new();
    let app = crate_at("tests/guests/apps/sockets");
    let (outcome, _) =
        succeed_cleanly(&bench, &format!("pair --device connectx-model --app {app}"));
    assert_eq!(outcome.output, "all is well\n");
}

#[test]
fn a_refused_command_and_a_dead_firmware_reach_the_user() {
    let bench = Bench::new();
    for (fault, line, words) in [
        (
            "fail:INIT_HCA",
            "run mr_reg",
            ["mlx5_0 did not start", "refused INIT_HCA", "--trace-hca"],
        ),
        ("health:5", "pair ib_write_bw -s 64", ["the card has failed", "firmware", "--trace-hca"]),
    ] {
        let mut command = bench.command(&line.replacen(' ', " --device connectx-model ", 1));
        command.env("CONNECTX_MODEL_FAULT", fault);
        let outcome = Running::start(command).finish();
        assert!(
            outcome.status == 1 && words.iter().all(|word| outcome.remarks.contains(word)),
            "{outcome:#?}"
        );
    }
}
