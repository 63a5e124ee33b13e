//! The flags of the RDMA programs, most of which the raw Ethernet ones share.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use ibv_hermit::LinkLayer;

use super::flag::{Action, Flag, switch, value};
use super::{Connection, Limiter, Options, Output, RateUnit};
use crate::program::Programs as P;
use hermit_perftest_common::values::{
    choice, cpu_list, group, not_negative, number, parsed, positive, set, size,
};

const TRAFFIC: P = P::ALL.but(P::FLOW_RATE);
const IB_BW: P = P::IB.and(P::BW);
const STREAMS: P = P::BW.or(P::BURST);
const SAMPLED: P = P::ALL.but(P::BW);
const RECEIVERS: P = P::SEND.or(P::WRITE).or(P::RAW).but(P::FLOW_RATE);
const VALIDATED: P = IB_BW.or(P::ATOMIC);

#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    Flag::new("h help", P::ALL, "Show this text", Action::Help),
    Flag::new("V version", P::ALL, "Show the protocol version", Action::Version),

    value("p port", "PORT", P::IB, "TCP port of the handshake (18515)",
        |o, v| set(&mut o.tcp_port, number(v, 1..=u16::MAX))),
    value("bind_source_ip", "IP", P::IB, "Source address of the handshake; it must be the guest's own",
        |o, v| set(&mut o.source_ip, parsed::<IpAddr>(v))),
    switch("ipv6-addr", P::IB, "The handshake runs over IPv6",
        |o| o.ipv6_handshake = true),
    switch("dont_xchg_versions", P::IB, "Skip the exchange of versions, page sizes and MTUs",
        |o| o.skip_preamble = true),
    switch("R rdma_cm", P::IB, "rdma_cm connects the QPs (RC or UD) and carries the handshake, with no TCP",
        |o| (o.cm_control, o.cm_data) = (true, true)).exclusive(),
    switch("z comm_rdma_cm", P::IB, "rdma_cm carries the handshake only",
        |o| o.cm_control = true).exclusive(),
    switch("com_rdma_cm", P::IB, "The same, as the help of perftest 4.5 spells it",
        |o| o.cm_control = true).exclusive(),
    value("negotiation_bytes", "N", P::IB, "Length of a protocol 6.28 server's settings block: 320, or 312 if it lacks mlx5dv (ours)",
        |o, v| set(&mut o.negotiation_len, choice(v, &[("312", 312usize), ("320", 320)]))),

    value("d ib-dev", "NAME", P::ALL, "Device (the first)",
        |o, v| set(&mut o.device, Ok(String::from(v)))),
    value("i ib-port", "N", P::ALL, "Port of the device (1)",
        |o, v| set(&mut o.port, number(v, 1..=u8::MAX))),
    switch("O dualport", IB_BW, "Put -q QPs on each of two ports: the device's own, or else those of it and the next device",
        |o| o.two_ports = true).exclusive(),
    value("x gid-index", "N", P::IB, "Source GID (the first IPv4 one)",
        |o, v| set(&mut o.gid_index, number(v, 0..=u8::MAX))).exclusive(),
    switch("ipv6", P::ALL, "Take an IPv6 GID: a global one, or else the link-local one. Raw Ethernet: as --raw_ipv6",
        |o| o.ipv6 = true),
    value("c connection", "TYPE", P::IB, "RC (the default), XRC or DC; UC for write and send; UD for send",
        set_connection),
    switch("g mcg", P::SEND, "Send on UD to a multicast group, from a GID of the group's IP version",
        |o| o.multicast = true).exclusive(),
    value("M MGID", "GID", P::SEND, "The group, as 16 numbers (255:1:0:0:0:2:201:133:0:0:0:0:0:0:0:0); a latency test's client joins the next one",
        |o, v| set(&mut o.group, group(v))),
    switch("connectionless", P::SEND.and(P::BW), "A further server for -g and --run_infinitely, which joins the group with no handshake",
        |o| o.connectionless = true).exclusive(),
    value("m mtu", "BYTES", TRAFFIC, "Path MTU, 256 to 4096; the smaller side's wins. Raw Ethernet: the longest frame",
        |o, v| set(&mut o.mtu, number(v, 64..=9618u32))),
    value("u qp-timeout", "N", P::IB, "ACK timeout of 4.096 us x 2^N; 0 never retries (14)",
        |o, v| set(&mut o.ack_timeout, number(v, 0..=31u8))),
    value("retry_count", "N", P::IB, "Retries after a timeout, up to 7 (7)",
        |o, v| set(&mut o.retry_count, number(v, 0..=7u8))),
    value("S sl", "N", TRAFFIC, "Service level; on Ethernet the priority of a VLAN tag (0)",
        |o, v| set(&mut o.service_level, number(v, 0..=15u8))),
    value("L hop_limit", "N", TRAFFIC, "IP time to live (64)",
        |o, v| set(&mut o.hop_limit, number(v, 0..=u8::MAX))),
    value("tclass", "N", TRAFFIC, "IP type of service (0)",
        |o, v| set(&mut o.traffic_class, number(v, 0..=u8::MAX))),
    value("T tos", "N", TRAFFIC, "The same; for RDMA it needs -R, and the client's holds for both",
        |o, v| set(&mut o.traffic_class, number(v, 0..=u8::MAX))).exclusive(),
    value("flow_label", "LIST", TRAFFIC, "Flow labels, which the QPs take in turn; on RoCEv2 they select the UDP source port",
        |o, v| set(&mut o.flow_labels, v.split(',').map(|label| number(label, 0..=0xf_ffffu32)).collect::<Result<Vec<_>, _>>())),
    value("dlid", "LID", P::IB, "On InfiniBand, send to this LID and not to the one that the peer announces",
        |o, v| set(&mut o.destination_lid, number(v, 0..=u16::MAX))),
    value("force-link", "TYPE", P::ALL, "IB or Ethernet; it must be the port's link layer",
        set_link_layer),
    value("pkey_index", "N", P::ALL, "Only 0: the default partition is used",
        |_, v| only_zero(v, "the default partition is used")),
    value("log_dci_streams", "N", P::IB, "Only 0: each DC initiator has one stream",
        |_, v| only_zero(v, "no driver here sets up DCI streams")),
    value("log_active_dci_streams", "N", P::IB, "The same",
        |_, v| only_zero(v, "no driver here sets up DCI streams")),

    value("s size", "BYTES", TRAFFIC, "Message size, with K or M if you like (bandwidth 65536, latency 2, atomics always 8)",
        |o, v| set(&mut o.size, size(v))),
    switch("a all", P::IB.but(P::ATOMIC), "Every power of two from 2 bytes to 8 MiB, or on UD to the MTU",
        |o| o.all_sizes = true),
    value("n iters", "N", P::ALL, "Messages on each QP, 5 to 100000000 (1000; ib_write_bw 5000)",
        |o, v| set(&mut o.iterations, number(v, 5..=100_000_000u64))),
    value("D duration", "SECONDS", P::ALL.but(P::BURST), "Run for a time instead of a count",
        |o, v| set(&mut o.duration, number(v, 1..=100_000_000u32))).exclusive(),
    value("f margin", "SECONDS", P::ALL, "Time left out at each end of -D (a quarter of it)",
        |o, v| set(&mut o.margin, number(v, 0..=50_000_000u32))),
    switch("run_infinitely", P::BW, "Run until stopped, with a row every 5 seconds or every -D",
        |o| o.endless = true).exclusive(),
    switch("perform_warm_up", IB_BW.but(P::SEND), "Fill the send queues once before timing",
        |o| o.warm_up = true),
    switch("b bidirectional", P::BW, "Both sides send; the row is the sum",
        |o| o.bidirectional = true).exclusive(),
    switch("reversed", P::IB, "The server takes the client's part, and the client the server's",
        |o| o.reversed = true),
    switch("write_with_imm", P::WRITE, "Write with immediate data",
        |o| o.immediate = true).exclusive(),
    switch("send_with_imm", P::SEND, "Send with immediate data",
        |o| o.immediate = true).exclusive(),
    value("A atomic_type", "TYPE", P::ATOMIC, "FETCH_AND_ADD (the default) or CMP_AND_SWAP",
        |o, v| set(&mut o.compare_swap, choice(v, &[("FETCH_AND_ADD", false), ("CMP_AND_SWAP", true)]))).exclusive(),
    value("masked_atomics", "MASK", P::ATOMIC, "Add in separate fields, whose top bits MASK has; or compare and swap only MASK's bits (ours)",
        |o, v| set(&mut o.atomic_mask, number(v, 0..=u64::MAX))).exclusive(),
    value("I inline_size", "BYTES", RECEIVERS, "Send messages up to this size inline (bandwidth 0; latency 220 for write, 236 for send, 188 on UD, 150 on DC)",
        |o, v| set(&mut o.inline, number(v, 0..=u32::from(u16::MAX)))).exclusive(),
    value("o outs", "N", P::READ.or(P::ATOMIC), "Reads or atomics that the peer may have in flight (the device's limit; 16 for stock perftest)",
        set_outstanding_reads).exclusive(),
    value("latency_gap", "USEC", P::LAT, "Pause before each post; perftest's table includes it, the exact figures do not",
        |o, v| set(&mut o.latency_gap, number(v, 0..=60_000_000).map(Duration::from_micros))).exclusive_unless(0),
    value("rate_limit", "RATE", STREAMS, "Send at this average rate: all QPs together, or with HW and PP each",
        |o, v| set(&mut o.rate_limit, positive(v))),
    value("rate_units", "UNIT", STREAMS, "M for MiB/s, g for Gb/s (the default), p for messages a second",
        |o, v| set(&mut o.rate_unit, choice(v, &[("M", RateUnit::Mebibytes), ("g", RateUnit::Gigabits), ("p", RateUnit::Messages)]))),
    value("rate_limit_type", "TYPE", STREAMS, "SW (the default) posts in bursts; HW is InfiniBand's static rate; PP has the card pace raw Ethernet",
        |o, v| set(&mut o.limiter, choice(v, &[("SW", Limiter::Software), ("HW", Limiter::StaticRate), ("PP", Limiter::PacketPacing)]))),
    value("typical_pkt_size", "BYTES", STREAMS.and(P::RAW), "The frame length that PP reckons with (the card's choice)",
        |o, v| set(&mut o.typical_packet, number(v, 0..=u16::MAX))).exclusive_unless(0),
    value("burst_size", "N", STREAMS, "Messages in a burst (a millisecond's worth, up to -t; with PP the card's choice)",
        |o, v| set(&mut o.burst, number(v, 0..=1_000_000u32))),

    value("q qp", "N", P::BW.or(P::FLOW_RATE), "Queue pairs, up to 16384 (1)",
        |o, v| set(&mut o.qps, number(v, 1..=16384u32))).exclusive_unless(1),
    value("threads", "N", IB_BW, "Cores, up to 16, each with its own CQ and its share of the QPs (1); -q is then N by default",
        |o, v| set(&mut o.threads, number(v, 1..=16u32))).exclusive_unless(1),
    value("clients", "N", P::IB, "On the server: serve so many clients at once, on the ports from -p on, by polling on one core (1)",
        |o, v| set(&mut o.clients, number(v, 1..=2047u16))),
    value("t tx-depth", "N", STREAMS, "Depth of each send queue, up to 15000 (128)",
        |o, v| set(&mut o.tx_depth, number(v, 1..=15000u32))),
    value("r rx-depth", "N", RECEIVERS, "Depth of each receive queue, up to 16384 (512; UC and UD 16000)",
        |o, v| set(&mut o.rx_depth, number(v, 1..=16384u32))),
    value("Q cq-mod", "N", STREAMS, "One completion for every N messages (100; above 8 KiB 1; at most a burst)",
        |o, v| set(&mut o.cq_moderation, number(v, 1..=1024u32))),
    value("l post_list", "N", STREAMS, "Messages posted with one doorbell (1)",
        |o, v| set(&mut o.post_list, number(v, 1..=15000u32))).exclusive_unless(1),
    value("recv_post_list", "N", STREAMS.and(RECEIVERS), "Receives posted together (1)",
        |o, v| set(&mut o.receive_post_list, number(v, 1..=16384u32))),
    value("cqe_poll", "N", TRAFFIC, "Completions taken in one poll (16)",
        |o, v| set(&mut o.poll_batch, number(v, 1..=65535u32))),
    switch("use-srq", RECEIVERS, "One receive queue of -r entries for all QPs",
        |o| o.srq = true).exclusive(),
    switch("e events", TRAFFIC, "Halt the CPU until a completion event, whatever the idle policy",
        |o| o.events = true),
    value("X vector", "N", TRAFFIC, "Interrupt vector of -e (0)",
        |o, v| set(&mut o.vector, number(v, 0..=2048u32))),
    switch("mr_per_qp", TRAFFIC, "A memory region for each QP",
        |o| o.region_per_qp = true),
    switch("use_hugepages", TRAFFIC, "Give each region whole 2 MiB pages",
        |o| o.huge_pages = true),
    switch("use-null-mr", P::WRITE.or(P::READ), "Send from, or read into, a ConnectX's null region, so that the data crosses no PCIe bus here",
        |o| o.null_region = true).exclusive(),
    switch("disable_pcie_relaxed", P::ALL, "No relaxed PCIe ordering; ib_write_lat, --credits and --data_validation never have it",
        |o| o.strict_ordering = true),
    switch("credits", P::SEND.and(P::BW), "Send only what the peer has receives for, so that RNR never occurs (ours, at both ends)",
        |o| o.credits = true).exclusive(),
    switch("data_validation", VALIDATED, "Check every byte of every message or result, inside the timed loop (ours, at both ends)",
        |o| o.validate = true).exclusive(),
    switch("data_validation_debug", VALIDATED, "The same, with a count for each QP",
        |o| (o.validate, o.validate_verbosely) = (true, true)),

    value("pin_cores", "LIST", P::ALL, "Run on one of these CPUs, such as 5 or 1,3-7; with --threads, each on the next",
        |o, v| set(&mut o.pinned_cpus, cpu_list(v))),
    value("numa_node", "N", P::ALL, "Run on the CPUs of this NUMA node; a guest has only node 0",
        |o, v| set(&mut o.numa_node, number(v, 0..=u16::MAX))),
    value("wait_destroy", "SECONDS", P::IB, "Keep the QPs for this long after the test",
        |o, v| set(&mut o.wait_before_destroy, number(v, 0..=u32::MAX.into()).map(Duration::from_secs))),

    switch("N noPeak", P::BW, "Do not compute the peak",
        |o| o.peak = false),
    switch("cpu_util", P::ALL, "With -D, a column with the share of the window in which the CPU was not halted",
        |o| o.cpu_util = true),
    value("W report-counters", "LIST", P::ALL, "After each row, how much these counters have risen, such as hw_counters/out_of_buffer",
        |o, v| set(&mut o.counters, Ok(v.split(',').map(String::from).collect::<Vec<_>>()))),
    switch("report_gbits", P::BW, "Report Gb/s (10^9 bits) instead of MB/s (2^20 bytes)",
        |o| o.gigabits = true),
    switch("report-both", IB_BW, "With -b, also a row for each direction",
        |o| o.report_both = true),
    switch("report-per-port", IB_BW, "With -O and -D, also columns for each port",
        |o| o.report_per_port = true).exclusive(),
    switch("C report-cycles", SAMPLED, "Report cycles instead of microseconds",
        |o| o.report_cycles = true).exclusive(),
    switch("H report-histogram", SAMPLED, "List every sample, sorted",
        |o| o.list_sorted = true).exclusive(),
    switch("report-histogrm", SAMPLED, "The same, in perftest's spelling",
        |o| o.list_sorted = true).exclusive(),
    switch("U report-unsorted", SAMPLED, "List every sample, in order",
        |o| o.list_unsorted = true).exclusive(),
    switch("checksum", P::IB.but(P::ATOMIC), "Send a random pattern, and print the CRC-32 of the source and target buffers (ours)",
        |o| o.checksum = true).exclusive(),
    value("output", "WHAT", P::ALL, "Print only bandwidth, message_rate or latency",
        |o, v| set(&mut o.output, choice(v, &[("bandwidth", Output::Bandwidth), ("message_rate", Output::MessageRate), ("latency", Output::Latency)]))),
    switch("out_json", P::ALL, "Also write the results as JSON",
        |o| _ = o.json_file.get_or_insert_with(|| hermit_perftest_common::DEFAULT_JSON_FILE.into())),
    value("out_json_file", "FILE", P::ALL, "The same, to this file (perftest_out.json)",
        |o, v| set(&mut o.json_file, Ok(String::from(v)))),
    value("w limit_bw", "RATE", P::BW, "Fail unless some row's average reaches this, in the report's unit",
        |o, v| set(&mut o.least_bandwidth, not_negative(v))),
    value("y limit_msgrate", "MPPS", P::BW, "Fail unless some row's message rate reaches this",
        |o, v| set(&mut o.least_message_rate, not_negative(v))),

    Flag::new("F CPU-freq", P::ALL, "the clock is measured at boot, and there is no frequency warning to silence", Action::Moot),
    Flag::new("use_old_post_send", P::ALL, "there is only one way to post", Action::Moot),
    Flag::new("no_enhanced_reorder", P::ALL, "no QP here takes receives out of order", Action::Moot),
    Flag::new("disable_numa", P::ALL, "nothing here binds to a NUMA node unless asked", Action::Moot),
    Flag::new("no_lock", P::ALL, "each thread has its own queues, so their locks are never contended", Action::Moot),
    Flag::new("disable_dynamic_polling", P::ALL, "a poll always asks for --cqe_poll completions", Action::Moot),
];

fn only_zero(text: &str, reason: &str) -> Result<(), String> {
    number(text, 0..=0u8).map(drop).map_err(|_| format!("expected 0, since {reason}"))
}

/// 0 selects the default. A value over the device's limit is reduced later.
fn set_outstanding_reads(options: &mut Options, text: &str) -> Result<(), String> {
    let reads = number(text, 0..=u32::MAX)?;
    options.outstanding_reads = (reads > 0).then(|| reads.try_into().unwrap_or(u8::MAX));
    Ok(())
}

fn set_link_layer(options: &mut Options, text: &str) -> Result<(), String> {
    let names = [("ib", LinkLayer::InfiniBand), ("ethernet", LinkLayer::Ethernet)];
    let link_layer = choice(&text.to_ascii_lowercase(), &names);
    set(&mut options.link_layer, link_layer.map_err(|_| "expected IB or Ethernet".into()))
}

fn set_connection(options: &mut Options, text: &str) -> Result<(), String> {
    let known = [Connection::Rc, Connection::Uc, Connection::Ud, Connection::Xrc, Connection::Dc];
    match text {
        "SRD" => Err("SRD exists only on AWS's EFA".into()),
        _ => set(&mut options.connection, choice(text, &known.map(|known| (known.name(), known)))),
    }
}
