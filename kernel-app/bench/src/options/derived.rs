//! Values derived from a checked command line.

use core::net::IpAddr;
use core::time::Duration;

use ibv_hermit::Gid;

use super::{Connection, Limiter, Options, RateUnit};
use crate::program::{Metric, Program, Verb};

impl Options {
    /// The program.
    pub fn program(&self) -> Program {
        self.program
    }

    /// The address that this side connects to.
    pub fn server(&self) -> Option<IpAddr> {
        self.server
    }

    /// Whether the handshake runs over IPv6: with `--ipv6-addr`, or to a server with such an address.
    pub fn handshake_is_ipv6(&self) -> bool {
        self.server.or(self.source_ip).map_or(self.ipv6_handshake, |address| address.is_ipv6())
    }

    /// The CPUs that `--pin_cores` allows, in ascending order; none without the flag.
    pub fn pinned_cpus(&self) -> &[usize] {
        &self.pinned_cpus
    }

    /// `--clients`.
    pub fn clients(&self) -> u16 {
        self.clients
    }

    /// The options for the server of one of them. It calls `give_way` when it has nothing to do.
    pub fn for_client(&self, client: u16, give_way: fn()) -> Self {
        Self {
            clients: 1,
            tcp_port: self.tcp_port + client,
            events: false,
            give_way: Some(give_way),
            ..self.clone()
        }
    }

    /// `--threads`.
    pub fn threads(&self) -> usize {
        self.threads as usize
    }

    /// The NUMA node that `--numa_node` names.
    pub fn numa_node(&self) -> Option<u16> {
        self.numa_node
    }

    /// The device that `-d` names.
    pub fn device(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// Whether `-O` asks for a second port; see [`run_on_two_ports`](crate::run_on_two_ports).
    pub fn has_two_ports(&self) -> bool {
        self.two_ports
    }

    /// Whether the transport is DC.
    pub fn is_dc(&self) -> bool {
        self.connection == Connection::Dc
    }

    /// The multicast group of `-g`, as `-M` or the default names it.
    pub fn named_group(&self) -> Option<Gid> {
        self.group
    }

    /// The multicast group that this side joins. A member also receives its own datagrams, so each
    /// direction of a ping-pong uses a separate group.
    pub(crate) fn joined_group(&self) -> Option<Gid> {
        let mut group = self.group.filter(|_| self.is_target())?;
        group.0[15] = group.0[15].wrapping_add(self.is_client.into());
        Some(group)
    }

    /// The file that `--out_json` writes.
    pub fn json_file(&self) -> Option<&str> {
        self.json_file.as_deref()
    }

    /// The messages on each QP over all sizes; `None` in a timed run.
    pub fn total_iterations(&self) -> Option<u64> {
        self.duration.is_none().then(|| self.iterations * self.sizes().count() as u64)
    }

    /// Whether the flag with this long name was given, and applies to the program.
    pub fn was_given(&self, long: &str) -> bool {
        debug_assert!(
            super::flag::Flag::all().any(|flag| flag.long == long),
            "there is no --{long}"
        );
        self.given.contains(&long)
    }

    /// Whether both sides send the test's messages.
    pub(crate) fn is_two_way(&self) -> bool {
        let answers = self.program.metric != Metric::Bandwidth && !self.program.fetches();
        self.bidirectional || answers
    }

    pub(crate) fn sends(&self) -> bool {
        self.is_client || self.is_two_way()
    }

    pub(crate) fn is_target(&self) -> bool {
        !self.is_client || self.is_two_way()
    }

    /// Whether each message takes a receive at its target.
    pub(crate) fn uses_receives(&self) -> bool {
        matches!(self.program.verb, Verb::Send | Verb::RawEthernet) || self.immediate
    }

    /// Whether a message's last byte shows that it has arrived.
    pub(crate) fn watches_a_byte(&self) -> bool {
        self.program.verb == Verb::Write
            && self.program.metric == Metric::Latency
            && !self.immediate
    }

    /// Whether regions ask for relaxed PCIe ordering. It must be off wherever memory is polled.
    pub(crate) fn is_relaxed(&self) -> bool {
        let is_write_latency =
            (self.program.verb, self.program.metric) == (Verb::Write, Metric::Latency);
        !(self.strict_ordering || is_write_latency || self.credits || self.validate)
    }

    /// The priority of `-S` in a VLAN tag.
    pub fn vlan_priority(&self) -> u8 {
        self.service_level & 7
    }

    /// Whether the target takes no part in the run.
    pub(crate) fn has_passive_target(&self) -> bool {
        !self.is_two_way() && !self.uses_receives()
    }

    /// Whether it streams writes that are neither acknowledged nor counted at their target.
    pub(crate) fn has_unseen_writes(&self) -> bool {
        self.connection == Connection::Uc
            && self.program.metric == Metric::Bandwidth
            && !self.uses_receives()
    }

    /// Whether the peer sends its totals after a run, and expects ours.
    pub(crate) fn peer_swaps_totals(&self) -> bool {
        self.peer_plan.is_some()
    }

    /// The unit of the table's bandwidth columns, in bytes per second.
    pub(crate) fn bandwidth_unit(&self) -> f64 {
        if self.gigabits { 125e6 } else { 1_048_576.0 }
    }

    pub(crate) fn flow_label(&self, lane: usize) -> u32 {
        self.flow_labels[lane % self.flow_labels.len()]
    }

    /// On XRC and DC, perftest gives each lane a sending and a receiving QP if both sides may send.
    /// Credits flow against the stream, so they need two QPs as well.
    pub(crate) fn qps_per_lane(&self) -> u32 {
        let both = self.bidirectional || self.program.metric == Metric::Latency || self.credits;
        1 + u32::from(self.connection.is_one_way() && both)
    }

    /// The lanes on each port. The first port has the lowest lanes, and with `-O` the second has
    /// the rest.
    pub(crate) fn lanes_per_port(&self) -> u32 {
        self.qps >> u32::from(self.two_ports)
    }

    /// The lanes that share a CQ: those of one port, or of one thread.
    pub(crate) fn lanes_per_cq(&self) -> u32 {
        self.lanes_per_port() / self.threads
    }

    /// Whether datagrams are validated, which may be lost and so carry their own numbers.
    pub(crate) fn validates_datagrams(&self) -> bool {
        self.validate && !self.connection.is_reliable()
    }

    /// Whether this side only answers the frames that it gets.
    pub(crate) fn echoes(&self) -> bool {
        !self.is_client && (self.raw.forward || self.program.metric == Metric::LatencyUnderLoad)
    }

    /// `-t` plus one WQE for a credit. A side that echoes needs one WQE for each receive instead.
    pub(crate) fn send_queue_depth(&self) -> u32 {
        if self.echoes() { self.rx_depth } else { self.tx_depth + u32::from(self.credits) }
    }

    /// Receives that each QP keeps posted.
    pub(crate) fn receives_per_qp(&self) -> u32 {
        if self.srq && self.uses_receives() { self.rx_depth / self.qps } else { self.rx_depth }
    }

    pub(crate) fn sizes(&self) -> impl Iterator<Item = u32> + use<> {
        let first = if self.all_sizes { 2 } else { self.size };
        let last = self.size;
        core::iter::successors(Some(first), move |&size| (size <= last / 2).then(|| size * 2))
    }

    /// The time that `--rate_limit` gives to `count` messages of `size` bytes. Threads that pace
    /// themselves share the rate equally.
    pub(crate) fn time_for(&self, count: u32, size: u32) -> Option<Duration> {
        let per_second = match self.rate_unit {
            RateUnit::Mebibytes => self.rate_limit? * 1_048_576.0 / f64::from(size),
            RateUnit::Gigabits => self.rate_limit? * 125e6 / f64::from(size),
            RateUnit::Messages => self.rate_limit?,
        };
        let sharers = if self.limiter == Limiter::Software { self.threads } else { 1 };
        let per_second = per_second / f64::from(sharers);
        let longest = Duration::from_secs(u32::MAX.into());
        Some(
            Duration::try_from_secs_f64(f64::from(count) / per_second)
                .unwrap_or(longest)
                .min(longest),
        )
    }

    /// The number of messages in a burst. The default is the send queue's depth. A paced bandwidth
    /// test needs many bursts, so it caps that at a millisecond's worth and at a hundredth of the
    /// run.
    pub(crate) fn burst_for(&self, size: u32) -> u32 {
        let is_paced =
            self.limiter == Limiter::Software && self.program.metric == Metric::Bandwidth;
        let burst = match self.time_for(1_000_000, size).filter(|_| is_paced) {
            _ if self.burst > 0 => self.burst,
            Some(time_for_a_million) => {
                let in_a_millisecond = (1e3 / time_for_a_million.as_secs_f64()) as u64;
                let messages = self.iterations * u64::from(self.qps / self.threads);
                let run = self.duration.map_or(messages, |_| u64::MAX);
                in_a_millisecond.min(run / 100).clamp(1, self.tx_depth.into()) as u32
            }
            None => self.tx_depth,
        };
        burst.next_multiple_of(self.post_list)
    }

    /// The time from one burst of `size`-byte messages to the next, if software enforces the rate.
    pub(crate) fn burst_interval(&self, size: u32) -> Option<Duration> {
        self.time_for(self.burst_for(size), size).filter(|_| self.limiter == Limiter::Software)
    }
}
