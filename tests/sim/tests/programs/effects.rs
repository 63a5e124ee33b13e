//! What each flag does. A flag counts as tested only if it changes what a probe sees, and in the
//! way that its help says.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::panic::catch_unwind;

use hermit_perftest_bench::options::{Options, Request, flag_reference};
use hermit_perftest_sim::programs::{Outcome, Part, run_parts};
use hermit_perftest_sim::{Frame, Side, World};
use ibv_hermit_roce::wire::Header;

use crate::command_line::parse_line;

/// All that can be seen of a run.
struct Run {
    server: Outcome,
    client: Outcome,
    frames: Vec<Frame>,
}

/// Trouble on the link, for the flags that say how to meet it.
#[derive(Clone, Copy)]
enum Link {
    Sound,
    /// It loses every RoCE packet.
    Dead,
    /// Its round trip is long, so the client sends all that its queues allow before any answer.
    Long,
    /// It loses one of the client's packets, so one sample is far longer than the next.
    Lossy,
}

impl Run {
    fn of(line: &str, link: Link) -> Self {
        let world = World::new(0);
        let frames = world.record();
        match link {
            Link::Sound => {}
            Link::Long => world.latency.set(2_000_000),
            Link::Lossy => crate::drop_packets(&world, Side::Client, |index| index == 12),
            Link::Dead => {
                let frames = frames.clone();
                world.filter(move |frame| {
                    frames.borrow_mut().push(frame.clone());
                    frame.packet().is_none()
                });
            }
        }
        let [server, client] = run_parts(&world, [line; 2].map(Part::new), 600);
        Self { server, client, frames: frames.take() }
    }

    fn frames_of(&self, side: Side) -> impl Iterator<Item = &Frame> {
        self.frames.iter().filter(move |frame| frame.from == side)
    }

    /// The client's RoCE packets, but for those of rdma_cm.
    fn data(&self) -> impl Iterator<Item = (&Frame, Header, &[u8])> {
        let packets =
            self.frames_of(Side::Client).filter_map(|frame| Some((frame, frame.packet()?)));
        packets.map(|(frame, it)| (frame, it.header, it.payload)).filter(|it| it.1.qp_number != 1)
    }

    /// The distinct values of something in those packets.
    fn seen<T: Ord + Debug>(&self, of: fn(&[u8], Header, &[u8]) -> T) -> String {
        distinct(self.data().map(|(frame, header, payload)| of(&frame.bytes, header, payload)))
    }

    /// The distinct values of these bytes in the client's frames of a raw Ethernet test.
    fn raw(&self, offset: usize, len: usize) -> String {
        distinct(self.frames_of(Side::Client).map(|frame| hex(&frame.bytes[offset..][..len])))
    }

    /// The packets that the client sends before the server's first reaches it.
    fn in_flight(&self) -> String {
        let answer = self.frames_of(Side::Server).find(|frame| frame.packet().is_some()).unwrap();
        self.data().filter(|it| it.0.time < answer.time).count().to_string()
    }

    /// The packets in each run of the client's that has no pause of 100 us or more.
    fn bursts(&self) -> String {
        let times: Vec<_> = self.data().map(|it| it.0.time).collect();
        distinct(times.chunk_by(|one, next| next - one < 100_000).map(<[_]>::len))
    }

    fn first_burst(&self) -> String {
        let start = self.data().next().unwrap().0.time;
        self.data()
            .filter(|it| it.0.time < start + 1_000_000 && it.2.len() == 64)
            .count()
            .to_string()
    }

    /// From the client's first packet to its last, in whole milliseconds.
    fn milliseconds(&self) -> String {
        let times: Vec<_> = self.data().map(|it| it.0.time).collect();
        let span = times.last().zip(times.first()).map_or(0, |(last, first)| last - first);
        ((span + 500_000) / 1_000_000).to_string()
    }

    fn tcp_ports(&self) -> String {
        let segments = self.frames_of(Side::Client).map(|frame| &frame.bytes);
        let segments = segments.filter(|bytes| bytes[12..14] == [8, 0] && bytes[23] == 6);
        distinct(segments.map(|bytes| u16::from_be_bytes([bytes[36], bytes[37]])))
    }

    fn says(&self, words: &str) -> String {
        let all = [&self.client, &self.server].map(|side| side.output.clone() + &side.remarks);
        all.concat().contains(words).to_string()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn distinct<T: Ord + Debug>(values: impl Iterator<Item = T>) -> String {
    let values = BTreeSet::from_iter(values).into_iter().map(|value| format!("{value:?}"));
    Vec::from_iter(values).join(" ").replace('"', "")
}

/// The flags, a command line to add them to, its link, a probe, and what that sees with the flags.
type Effect = (&'static str, &'static str, Link, fn(&Run) -> String, &'static str);

const WRITE: &str = "ib_write_bw -s 64 -n 20";
const PING: &str = "ib_write_lat -n 20";
const RAW: &str = "raw_ethernet_bw -s 128 -n 20";
/// Its server takes frames whatever their addresses.
const TO_ANY: &str = "raw_ethernet_bw -s 128 -n 20 --promiscuous";
const IP: &str = "raw_ethernet_bw -s 128 -n 20 -J 10.0.0.1 -j 10.0.0.2";
const UDP: &str = "raw_ethernet_bw -s 128 -n 20 -J 10.0.0.1 -j 10.0.0.2 -K 1 -k 2";

#[rustfmt::skip]
const EFFECTS: &[Effect] = {
    use Link::{Dead, Long, Lossy, Sound};
    let opcodes: fn(&Run) -> String = |run| run.seen(|_, header, _| header.opcode.0);
    let count: fn(&Run) -> String = |run| run.data().count().to_string();
    let listed: fn(&Run) -> String = |run| {
        let samples = run.client.output.lines().filter_map(|line| line.split_once(", ")?.1.parse().ok());
        let samples: Vec<f64> = samples.collect();
        format!("{} {}", samples.len(), if samples.is_sorted() { "sorted" } else { "unsorted" })
    };
    &[
        // The handshake.
        ("-p 2000", WRITE, Sound, Run::tcp_ports, "2000"),
        ("--dont_xchg_versions", WRITE, Sound, |run| run.client.messages[0].starts_with(b"6.06").to_string(), "false"),
        ("-R", WRITE, Sound, Run::tcp_ports, ""),
        ("-z", WRITE, Sound, Run::tcp_ports, ""),
        ("--com_rdma_cm", WRITE, Sound, Run::tcp_ports, ""),
        ("--bind_source_ip 10.9.9.9", WRITE, Sound, |run| run.says("10.9.9.9"), "true"),
        ("--wait_destroy 3", WRITE, Sound, |run| format!("{:.0}", run.client.ended), "3"),
        // The path.
        ("-d mlx5_7", WRITE, Sound, |run| run.says("there is no device \"mlx5_7\""), "true"),
        ("-i 2", WRITE, Sound, |run| run.says("-i 2 is over the limit"), "true"),
        ("--force-link IB", WRITE, Sound, |run| run.client.status.to_string(), "2"),
        ("-x 0", WRITE, Sound, |run| run.seen(|frame, _, _| hex(&frame[12..14])), "86dd"),
        ("--ipv6", WRITE, Sound, |run| run.seen(|frame, _, _| hex(&frame[12..14])), "86dd"),
        ("-c UC", WRITE, Sound, opcodes, "42"),
        ("-c XRC", WRITE, Sound, opcodes, "170"),
        ("-c UD", "ib_send_lat -n 20", Sound, opcodes, "100"),
        ("-g", "ib_send_bw -s 64 -n 20", Sound, |run| run.seen(|_, header, _| header.qp_number), "16777215"),
        ("-M 255:14:0:0:0:0:0:0:0:0:0:0:1:2:3:4", "ib_send_bw -s 64 -n 20 -g", Sound, |run| run.seen(|frame, _, _| hex(&frame[..6])), "333301020304"),
        ("-m 256", "ib_write_bw -s 2048 -n 20", Sound, |run| run.seen(|_, _, payload| payload.len()), "256"),
        ("-u 10", "ib_read_lat -n 20 --retry_count 1", Dead, Run::milliseconds, "4"),
        ("--retry_count 2", "ib_read_lat -n 20", Dead, count, "3"),
        ("-L 9", WRITE, Sound, |run| run.seen(|frame, _, _| frame[22]), "9"),
        ("--tclass 104", WRITE, Sound, |run| run.seen(|frame, _, _| frame[15]), "104"),
        ("-T 104", "ib_write_bw -s 64 -n 20 -R", Sound, |run| run.seen(|frame, _, _| frame[15]).contains("104").to_string(), "true"),
        ("--flow_label 7", WRITE, Sound, |run| run.seen(|frame, _, _| hex(&frame[34..36])), "c007"),
        // The traffic.
        ("-s 100", "ib_write_bw -n 20", Sound, |run| run.seen(|_, _, payload| payload.len()), "100"),
        ("-a", "ib_send_lat -n 5 -c UD", Sound, |run| run.seen(|_, _, payload| payload.len()), "2 4 8 16 32 64 128 256 512 1024"),
        ("-n 33", "ib_write_bw -s 64", Sound, count, "33"),
        ("-D 1", "ib_read_lat --latency_gap 300", Sound, |run| (run.milliseconds().parse::<u32>().unwrap() / 100).to_string(), "10"),
        ("-f 1", "ib_read_lat -D 3 --latency_gap 1000", Sound, |run| format!("{:?}", run.client.results().latency[0].window_seconds), "Some(1.0)"),
        ("--perform_warm_up", WRITE, Sound, count, "40"),
        ("-b", WRITE, Sound, opcodes, "10 17"),
        ("--reversed", WRITE, Sound, opcodes, "17"),
        ("--write_with_imm", WRITE, Sound, opcodes, "11"),
        ("--send_with_imm", "ib_send_bw -s 64 -n 20", Sound, opcodes, "5"),
        ("-A CMP_AND_SWAP", "ib_atomic_bw -n 20", Sound, opcodes, "19"),
        ("-I 600", WRITE, Sound, |run| run.says("-I 600 is over the limit"), "true"),
        ("-o 3", "ib_read_bw -s 64 -n 20", Long, Run::in_flight, "3"),
        ("--latency_gap 1000", "ib_read_lat -n 21", Sound, Run::milliseconds, "20"),
        ("--rate_limit 0.000512", "ib_write_bw -s 64 -n 21", Sound, Run::milliseconds, "20"),
        ("--rate_units p", "ib_write_bw -s 64 -n 21 --rate_limit 100", Sound, Run::milliseconds, "200"),
        ("--rate_limit_type HW", "ib_write_bw -s 64 -n 20 --rate_limit 10", Sound, |run| run.client.status.to_string(), "2"),
        ("--burst_size 5", "ib_write_bw -s 64 -n 20 --rate_limit 100 --rate_units p", Sound, Run::bursts, "5"),
        // The queues.
        ("-q 3", WRITE, Sound, |run| run.seen(|_, header, _| header.qp_number).split(' ').count().to_string(), "3"),
        ("-t 6", WRITE, Long, Run::in_flight, "6"),
        ("-Q 5", WRITE, Sound, |run| run.data().filter(|it| it.1.ack_request).count().to_string(), "4"),
        ("-l 4", "ib_write_bw -s 64 -n 20 -t 6 -Q 4", Long, Run::in_flight, "4"),
        ("-r 3", "ib_send_bw -s 64 -n 20 --credits", Long, Run::first_burst, "3"),
        ("--credits", "ib_send_bw -s 64 -n 20 -r 3", Long, Run::first_burst, "3"),
        ("--use-srq", "ib_send_bw -s 64 -n 20 -q 2", Sound, |run| run.says("Using SRQ      : ON"), "true"),
        ("-X 9", "ib_send_lat -n 20 -e", Sound, |run| run.client.status.to_string(), "2"),
        ("-e", "ib_send_lat -n 20", Sound, |run| run.client.results().conditions["events"].clone(), "true"),
        ("--mr_per_qp", "ib_write_bw -s 64 -n 20 -q 3", Sound, |run| run.seen(|_, header, _| header.target.key).split(' ').count().to_string(), "3"),
        ("--use_hugepages", WRITE, Sound, |run| (run.data().next().unwrap().1.target.address % (2 << 20) < 8192).to_string(), "true"),
        ("--data_validation", WRITE, Sound, |run| run.says("all 20 messages were right"), "true"),
        ("--data_validation_debug", "ib_write_bw -s 64 -n 20 -q 2 --data_validation", Sound, |run| run.says("QP 1: 20 messages"), "true"),
        // The report.
        ("-N", WRITE, Sound, |run| (run.client.rows()[0][2] == 0.0).to_string(), "true"),
        ("--cpu_util", "ib_read_lat -D 1 --latency_gap 1000", Sound, |run| run.client.rows()[0].len().to_string(), "5"),
        ("--report_gbits", WRITE, Sound, |run| { let row = &run.client.rows()[0]; format!("{:.1}", row[3] / (row[4] * 64.0 * 8e-3)) }, "1.0"),
        ("--report-both", "ib_write_bw -s 64 -n 20 -b", Sound, |run| run.client.rows().len().to_string(), "3"),
        ("-C", PING, Sound, |run| format!("{:.0}", run.client.rows()[0][2] / run.client.results().latency[0].perftest_usec.unwrap().t_min), "1000"),
        ("-H", PING, Lossy, listed, "19 sorted"),
        ("--report-histogrm", PING, Lossy, listed, "19 sorted"),
        ("-U", PING, Lossy, listed, "19 unsorted"),
        ("--checksum", WRITE, Sound, |run| run.says(&format!("{:08x}", crc32fast::hash(run.data().last().unwrap().2))), "true"),
        ("--output latency", PING, Sound, |run| run.client.output.lines().count().to_string(), "1"),
        ("-w 1000000", WRITE, Sound, |run| run.client.status.to_string(), "1"),
        ("-y 1000", WRITE, Sound, |run| run.client.status.to_string(), "1"),
        // Raw Ethernet.
        ("-B 2:0:0:0:0:9", TO_ANY, Sound, |run| run.raw(6, 6), "020000000009"),
        ("--local_mac 2:0:0:0:0:9", TO_ANY, Sound, |run| run.raw(6, 6), "020000000009"),
        ("-E 2:0:0:0:0:9", TO_ANY, Sound, |run| run.raw(0, 6), "020000000009"),
        ("--remote_mac 2:0:0:0:0:9", TO_ANY, Sound, |run| run.raw(0, 6), "020000000009"),
        ("-J 10.0.0.7", RAW, Sound, |run| run.raw(30, 4), "0a000007"),
        ("-j 10.0.0.7", RAW, Sound, |run| run.raw(26, 4), "0a000007"),
        ("-K 7 -k 8", IP, Sound, |run| run.raw(34, 4), "00080007"),
        ("--local_ip 10.0.0.7 --remote_ip 10.0.0.8", TO_ANY, Sound, |run| run.raw(26, 8), "0a0000070a000008"),
        ("--local_port 7 --remote_port 8", "raw_ethernet_bw -s 128 -n 20 -J 10.0.0.1 -j 10.0.0.2 --promiscuous", Sound, |run| run.raw(34, 4), "00070008"),
        ("-Y 0x88b6", RAW, Sound, |run| run.raw(12, 2), "88b6"),
        ("--vlan_en", RAW, Sound, |run| run.raw(12, 4), "81000001"),
        ("--vlan_pcp 5", RAW, Sound, |run| run.raw(12, 4), "8100a001"),
        ("-S 3", "raw_ethernet_bw -s 128 -n 20 --vlan_en", Sound, |run| run.raw(14, 2), "6001"),
        ("--tcp", UDP, Sound, |run| run.raw(23, 1), "06"),
        ("--raw_ipv6 -J 2001:db8::1", RAW, Sound, |run| run.raw(12, 2), "86dd"),
        ("--raw_mcast", "raw_ethernet_bw -s 128 -n 20 -J 239.1.2.3", Sound, |run| run.raw(0, 6), "01005e010203"),
        ("-v", RAW, Sound, |run| run.frames_of(Side::Server).count().to_string(), "20"),
        ("--flows 3", UDP, Sound, |run| run.raw(36, 2), "0001 0002 0003"),
        ("--flows_burst 5", "raw_ethernet_bw -s 128 -n 20 -J 10.0.0.1 -j 10.0.0.2 -K 1 -k 2 --flows 2", Sound,
            |run| distinct(Vec::from_iter(run.frames_of(Side::Client)).chunk_by(|a, b| a.bytes[37] == b.bytes[37]).map(<[_]>::len)), "5"),
        ("--reply_every 4", "raw_ethernet_burst_lat -n 40", Sound, |run| run.frames_of(Side::Server).count().to_string(), "10"),
    ]
};

/// The flags whose effect one line at both ends of `soft0` cannot show, and the test that does.
#[rustfmt::skip]
const ELSEWHERE: &[(&str, &str)] = &[
    ("help version", "doctor_and_help_say_what_there_is"),
    ("out_json out_json_file", "json_lands_on_the_host_under_the_users_own_name"),
    ("ipv6-addr", "the_handshake_and_the_connections_run_over_ipv6"),
    ("negotiation_bytes", "a_client_can_send_the_shorter_settings_block"),
    ("connectionless", "a_connectionless_server_counts_what_others_send_to_its_group"),
    ("run_infinitely", "an_endless_run_prints_a_row_every_five_seconds"),
    ("dualport report-per-port", "each_port_has_its_own_columns_at_both_ends"),
    ("masked_atomics", "masked_atomics_give_the_results_that_their_masks_imply"),
    ("typical_pkt_size", "the_burst_and_the_typical_size_reach_the_card"),
    ("use_rss server client", "several_queue_pairs_share_the_flows"),
    ("pin_cores", "a_benchmark_runs_on_the_second_cpu_and_refuses_an_absent_one"),
    ("threads", "each_thread_moves_its_share_of_valid_data_on_the_software_device"),
    ("numa_node", "our_programs_run_on_linux"),
    ("clients", "an_incast_has_one_server_for_all_clients"),
    ("promiscuous sniffer", "only_a_promiscuous_or_sniffing_server_counts_frames_for_others"),
    ("dlid", "dlid_chooses_where_the_packets_go"),
    ("use-null-mr", "the_null_region_stands_for_the_local_buffer"),
    ("disable_pcie_relaxed", "regions_are_relaxed_as_perftests_are"),
    ("report-counters", "counters_follow_each_row_and_trouble_is_named"),
];

/// These change how many completions or receives one call handles, which nothing outside can see.
const UNSEEN: [&str; 2] = ["cqe_poll", "recv_post_list"];

#[test]
fn each_flag_has_its_effect() {
    let mut wrong = Vec::new();
    for &(flags, line, link, probe, expected) in EFFECTS {
        let see =
            |line: &str| catch_unwind(|| probe(&Run::of(line, link))).unwrap_or("a panic".into());
        let with = see(&format!("{line} {flags}"));
        let without = see(line);
        if with != expected || without == expected || without == "a panic" {
            wrong.push(format!(
                "{flags}: {with:?} with it and {without:?} without, not {expected:?}"
            ));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_flag_lacks_a_test_of_its_effect() {
    let reference = flag_reference();
    let rows = reference.lines().take_while(|row| !row.is_empty()).skip(2);
    // Those that ask for what holds anyway say so.
    let rows = rows.filter(|row| {
        !row.contains("No effect:") && !row.contains("pkey_index") && !row.contains("dci_streams")
    });
    let names = rows.map(|row| row.split("--").nth(1).unwrap().split(['=', '`']).next().unwrap());

    let is_probed = |name: &str| {
        let has = |line: &str| given(line).is_some_and(|options| options.was_given(name));
        EFFECTS.iter().any(|(flags, line, ..)| has(&format!("{line} {flags}")) && !has(line))
    };
    let is_elsewhere =
        |name: &str| ELSEWHERE.iter().any(|(names, _)| names.split(' ').any(|it| it == name));
    let untested: Vec<_> = names
        .filter(|name| !is_probed(name) && !is_elsewhere(name) && !UNSEEN.contains(name))
        .collect();
    assert_eq!(untested, [""; 0]);
}

/// The options of a server, which mostly needs no address of its peer.
fn given(line: &str) -> Option<Box<Options>> {
    let role = match line.split(' ').next() {
        Some("raw_ethernet_bw") => "--server",
        Some("raw_ethernet_burst_lat") => "--server -E 2:0:0:0:0:1",
        _ => "",
    };
    match parse_line(&format!("{line} {role}")) {
        Ok(Request::Run(options)) => Some(options),
        _ => None,
    }
}
