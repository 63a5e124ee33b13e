//! Command lines and links on which a figure is easy to get wrong, each with its right value.

use hermit_perftest_bench::results::{Bandwidth, Counts};
use hermit_perftest_sim::programs::{Outcome, Part, run_parts, succeed};
use hermit_perftest_sim::{SECOND, Side, World};

use super::case::Case;
use crate::{assert_near, drop_packets};

/// Of the link of [`Case::new`], in bytes a second.
const PAYLOAD_RATE: f64 = 1e7 * 1024.0 / 1084.0;

#[track_caller]
fn pass(case: &Case) -> [Outcome; 2] {
    let outcomes = case.check(0);
    assert!(outcomes.iter().all(|side| side.status == 0), "{case:?}: {outcomes:#?}");
    outcomes
}

fn rows(outcomes: &[Outcome; 2]) -> [Bandwidth; 2] {
    outcomes.each_ref().map(|side| side.results().bandwidth[0])
}

#[test]
fn queue_pairs_that_complete_in_waves_give_the_links_rate_in_time() {
    for (line, size) in [
        ("ib_write_bw -q 2048 -D 4", 4096),
        ("ib_write_bw -q 64 -D 4", 1 << 20),
        ("ib_read_bw -q 64 -D 4", 1 << 20),
        ("ib_send_bw -q 500 -D 4", 4096),
    ] {
        let outcomes = pass(&Case::new(line, size));
        rows(&outcomes)
            .iter()
            .for_each(|row| assert_near(row.bytes_per_second, PAYLOAD_RATE, 0.02));
        assert!(outcomes[1].ended < 6.0, "{line}: {} s", outcomes[1].ended);
    }
}

#[test]
fn the_limit_on_messages_in_flight_keeps_a_long_link_busy() {
    let mut case = Case::new("ib_write_bw -q 8 -D 8 -u 18", 65536);
    case.link.latency = SECOND / 10;
    assert_near(rows(&pass(&case))[1].bytes_per_second, PAYLOAD_RATE, 0.07);
}

#[test]
fn a_late_pong_answers_no_later_ping() {
    for line in ["ib_send_lat -c UD", "ib_send_lat -c UC", "raw_ethernet_lat"] {
        for as_with_stock in [false, true] {
            let mut case = Case::new(&format!("{line} -n 2000"), 64);
            let undisturbed = pass(&case)[1].results().latency[0].exact_usec;
            case.link.pause = Some((Side::Server, SECOND / 100, SECOND * 11 / 10));
            case.as_with_stock = as_with_stock;
            let row = pass(&case)[1].results().latency.remove(0);
            assert_near(row.exact_usec.mean, undisturbed.mean, 0.02);
            assert_near(row.exact_usec.min, undisturbed.min, 0.05);
            assert_eq!(row.lost, Some(0), "{line}");
        }
    }
}

#[test]
fn a_rate_limit_gives_its_rate_in_the_table_too() {
    for (line, size, per_second) in [
        ("ib_write_bw -n 100 --rate_limit 4 --rate_units M", 65536, 64.0),
        ("ib_write_bw -D 10 --rate_limit 0.01", 1 << 16, 19.07),
        ("ib_write_bw -n 200 --rate_limit 100 --rate_units p", 64, 100.0),
        ("ib_write_bw -D 3 --rate_limit 10 --rate_units p --burst_size 1", 64, 10.0),
        // The link is slower than this.
        ("ib_write_bw -n 100 --rate_limit 1", 65536, PAYLOAD_RATE / 65536.0),
    ] {
        let outcomes = pass(&Case::new(line, size));
        assert_near(rows(&outcomes)[1].messages_per_second, per_second, 0.01);
        assert_near(outcomes[1].rows()[0][4] * 1e6, per_second, 0.03);
    }
    // One burst is all that there is, and the exact figure still has its pause.
    let case = Case::new("ib_write_bw -n 50 --rate_limit 0.001 --burst_size 50", 1250);
    let [_, client] = succeed(&World::new(0), &case.line);
    assert_near(client.results().bandwidth[0].messages_per_second, 100.0, 0.01);
}

#[test]
fn both_ends_count_what_arrived() {
    let world = World::new(0);
    drop_packets(&world, Side::Client, |index| index % 2 == 1);
    let [server, client] = succeed(&world, "ib_send_bw -c UD -b -n 2000 -s 1024");
    assert!(
        server.remarks.contains("remote: 1000 messages")
            && client.remarks.contains("local: 1000 messages")
    );
    assert!([server, client].iter().all(|side| side.remarks.contains("that were lost: 1000")));

    let mut case = Case::new("ib_send_bw -c UD -D 4", 1024);
    case.link.loss = 0.9;
    for row in rows(&pass(&case)) {
        // `pass` has checked the counts. By chance alone, what arrives varies by 2.5%.
        assert_near(row.bytes_per_second, PAYLOAD_RATE / 10.0, 0.1);
        assert_near(row.lost.unwrap() as f64, 9.0 * row.messages as f64, 0.1);
    }
    case.as_with_stock = true;
    let outcomes = pass(&case);
    assert_eq!(
        rows(&outcomes).map(|row| row.counts),
        [Some(Counts::Delivered), Some(Counts::Sent)]
    );
    assert!(outcomes[1].remarks.contains(" Exact, 1024 B, local, sent: "));
}

#[test]
fn a_link_that_delivers_nothing_is_a_failure() {
    for line in [
        "ib_write_bw -c UC -D 4",
        "ib_write_bw -c UC -b -n 50",
        "ib_send_bw -c UD -D 4",
        "ib_send_bw -c UC -n 50",
    ] {
        let mut case = Case::new(line, 1024);
        case.link.loss = 1.0;
        let outcomes = case.check(0);
        outcomes
            .iter()
            .for_each(|side| side.assert_failed(1, &["no message got through", "firewall"]));
        assert!(outcomes[0].results().bandwidth.iter().all(|row| row.counts == Some(Counts::Sent)));
    }
    let mut case = Case::new("ib_write_bw -c UC -D 4", 1024);
    case.link.loss = 1.0;
    case.as_with_stock = true;
    let [server, _] = case.check(0);
    server.assert_failed(1, &["no message got through"]);
    assert!(server.rows().is_empty() && !server.remarks.contains("Exact"));
}

#[test]
fn exact_latencies_start_after_the_first_exchange() {
    let mut case = Case::new("ib_send_lat", 2);
    case.link.pause = Some((Side::Server, 1, SECOND * 117 / 1000));
    let [_, client] = pass(&case);
    let exact = client.results().latency[0].exact_usec;
    assert_near(exact.max, exact.median, 0.1);
    assert_eq!(
        (exact.samples, exact.p99.is_some(), exact.p99_9, exact.p99_99),
        (998, true, None, None)
    );
    assert!(!client.remarks.contains("p99.9"), "{}", client.remarks);
}

#[test]
fn a_gap_is_in_the_table_and_not_in_the_exact_figures() {
    for (program, table) in
        [("ib_read_lat", 20_000.0), ("ib_write_lat", 20_000.0), ("ib_send_lat -c UD", 20_000.0)]
    {
        let without =
            pass(&Case::new(&format!("{program} -n 50"), 2))[1].results().latency.remove(0);
        let [_, client] = pass(&Case::new(&format!("{program} -n 50 --latency_gap 20000"), 2));
        assert_near(client.results().latency[0].exact_usec.median, without.exact_usec.median, 0.5);
        assert_near(client.rows()[0][4], table, 0.01);
    }
    let mut case = Case::new("ib_send_lat -n 50 --latency_gap 20000", 2);
    case.as_with_stock = true;
    let [_, client] = pass(&case);
    assert!(client.results().latency.is_empty() && client.remarks.contains("no exact latency"));
}

#[test]
fn both_ends_of_a_short_run_give_one_figure() {
    for line in ["ib_send_bw -n 20", "ib_send_bw -c UD -n 20", "ib_write_bw -n 20"] {
        let [server, client] = rows(&pass(&Case::new(line, 64)));
        assert_eq!(server.bytes_per_second, client.bytes_per_second, "{line}");
    }
    let mut case = Case::new("ib_send_bw -n 20", 64);
    case.as_with_stock = true;
    let [server, client] = rows(&pass(&case));
    assert_near(server.bytes_per_second, client.bytes_per_second, 0.1);
}

#[test]
fn an_endless_run_in_both_directions_gives_the_true_sum() {
    let world = World::new(0);
    world.latency.set(SECOND / 1000);
    world.time_per_byte.set(100);
    world.filter(|frame| frame.time < 5 * SECOND);
    let line = "ib_write_bw -s 4096 -D 2 -b --run_infinitely";
    let outcomes =
        run_parts(&world, [Part::new(&format!("{line} -t 1 -Q 1")), Part::new(line)], 30);
    let [slow, fast] = rows(&outcomes).map(|row| row.bytes_per_second);
    assert!(fast > 20.0 * slow);
    for side in outcomes {
        assert_near(side.results().bandwidth[2].bytes_per_second, slow + fast, 1e-9);
        assert_near(side.rows()[1][3] * 1_048_576.0, slow + fast, 0.002);
    }
}

#[test]
fn a_pause_of_the_sender_is_no_loss() {
    for as_with_stock in [false, true] {
        let mut case = Case::new("ib_send_bw -c UD -n 20000", 64);
        case.link.pause = Some((Side::Client, SECOND / 100, SECOND * 35 / 10));
        case.as_with_stock = as_with_stock;
        assert_eq!(rows(&pass(&case))[0].lost, Some(0));
    }
}

#[test]
fn only_the_client_needs_a_gap_or_a_rate_limit() {
    for (line, flags) in [
        ("ib_send_lat -c UD -n 8", "--latency_gap 400000"),
        ("ib_write_lat -n 5", "--latency_gap 15000000"),
        ("ib_send_bw -c UD -n 5", "--rate_limit 0.05 --rate_units p"),
        ("ib_write_bw -n 5", "--rate_limit 0.05 --rate_units p"),
    ] {
        for part in [Part::new, Part::stock] {
            let client = part(&format!("{line} {flags}"));
            // Nothing announces stock perftest's pause before its very first message.
            if client.poses_as.is_some() && flags.ends_with("15000000") {
                continue;
            }
            let outcomes = run_parts(&World::new(0), [Part::new(line), client], 200);
            assert!(outcomes.iter().all(|side| side.status == 0), "{line}: {outcomes:#?}");
        }
    }
}

#[test]
fn a_server_that_dies_early_in_a_timed_run_is_said_to_be_gone() {
    for line in ["ib_send_bw -c UD -D 6", "ib_write_bw -u 0 -D 6", "ib_write_bw -c UC -D 6"] {
        let mut case = Case::new(line, 1024);
        case.link.pause = Some((Side::Server, 1, 100 * SECOND));
        let [_, client] = case.check(0);
        client.assert_failed(1, &["10.77.0.1", "gone"]);
        assert!(!client.remarks.contains("firewall") && client.ended < 13.0, "{}", client.remarks);
    }
}

#[test]
fn what_waited_for_a_stopped_receiver_does_not_lift_its_figure() {
    let mut case = Case::new("ib_send_bw -c UD -D 3 -f 1", 1024);
    case.link.pause = Some((Side::Server, SECOND * 6 / 10, SECOND * 4 / 10));
    case.as_with_stock = true;
    assert_near(rows(&pass(&case))[0].bytes_per_second, PAYLOAD_RATE, 0.03);
}
