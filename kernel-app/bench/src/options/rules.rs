//! How flags bear on each other: what is refused together, and which defaults follow from which.

use alloc::format;
use alloc::string::String;

use super::flag::Flag;
use super::{Connection, DEFAULT_CQ_MODERATION, LARGEST_SWEPT_SIZE, Options, Output};
use crate::options::limits::{largest_message, validation_slots};
use crate::program::{Metric, Verb};
use hermit_perftest_common::getopt::Spelling;

/// Above this size perftest signals every message.
const LARGEST_MODERATED_SIZE: u32 = 8192;
const UNRELIABLE_RX_DEPTH: u32 = 16000;
/// The peak needs a time stamp for every message. The first limit is perftest's, for each QP.
const MAX_ITERATIONS_WITH_PEAK: u64 = 20_000;
const MAX_MESSAGES_WITH_PEAK: u64 = 1 << 21;

pub fn refuse_if(condition: bool, message: &str) -> Result<(), String> {
    if condition { Err(message.into()) } else { Ok(()) }
}

pub fn apply(options: &mut Options) -> Result<(), String> {
    if options.program.is_raw() {
        options.settle_raw()?;
    } else {
        options.is_client = options.server.is_some() != options.reversed;
        options.settle_threads()?;
        options.check_clients()?;
        options.settle_ports()?;
        options.settle_multicast()?;
        options.settle_transport()?;
    }
    options.settle_limiter()?;
    options.settle_extent()?;
    options.settle_validation()?;
    options.settle_send_queue()?;
    options.settle_receive_queue()?;
    options.settle_report()
}

impl Options {
    /// If `condition` holds, adds a "has no effect" note for each flag in `longs` that was given.
    pub(super) fn moot_if(&mut self, condition: bool, longs: &[&str], circumstance: &str) {
        let given = Flag::all().filter(|flag| {
            condition && longs.contains(&flag.long) && self.given.contains(&flag.long)
        });
        self.notes
            .extend(given.map(|flag| format!("{} has no effect {circumstance}", flag.name())));
    }

    fn settle_transport(&mut self) -> Result<(), String> {
        let verb = self.program.verb;
        refuse_if(
            self.connection == Connection::Uc && self.program.fetches(),
            "-c UC carries only writes and sends",
        )?;
        refuse_if(
            self.connection == Connection::Ud && verb != Verb::Send,
            "-c UD carries only sends",
        )?;
        let odd_mtu = self.mtu.is_some_and(|mtu| ibv_hermit::Mtu::from_bytes(mtu).is_none());
        refuse_if(odd_mtu, "-m must be 256, 512, 1024, 2048 or 4096")?;
        refuse_if(
            verb == Verb::Atomic && self.size != 8,
            "an atomic is always 8 bytes; leave out -s",
        )?;
        refuse_if(
            self.events && verb == Verb::Write && !self.immediate,
            "-e needs completions at the target, which a plain write lacks; add --write_with_imm, or boot with --idle halt",
        )?;
        refuse_if(
            self.srq && !self.uses_receives(),
            "--use-srq needs receives; add --write_with_imm",
        )?;
        self.srq |= self.connection.is_one_way();
        refuse_if(
            self.cm_data && !matches!(self.connection, Connection::Rc | Connection::Ud),
            "-R connects only RC and UD; use -z",
        )?;
        refuse_if(
            self.cm_control && self.reversed,
            "perftest's rdma_cm cannot be --reversed; swap the two commands",
        )?;
        refuse_if(self.was_given("tos") && !self.cm_data, "-T needs -R; without it use --tclass")?;
        self.moot_if(self.cm_data, &["hop_limit", "flow_label"], "with -R");
        self.moot_if(
            !self.connection.is_reliable(),
            &["qp-timeout", "retry_count"],
            "without ACKs",
        );
        refuse_if(
            self.ipv6_handshake && !self.handshake_is_ipv6(),
            "--ipv6-addr needs an IPv6 address of the server, and in --bind_source_ip",
        )?;
        refuse_if(
            self.null_region && (self.validate || self.checksum || self.watches_a_byte()),
            "--use-null-mr sends zeros and drops what it reads, so it goes with none of --data_validation, --checksum and a plain ib_write_lat",
        )?;
        Ok(())
    }

    fn settle_extent(&mut self) -> Result<(), String> {
        self.moot_if(self.endless, &["all"], "with --run_infinitely");
        self.all_sizes &= !self.endless;
        refuse_if(self.all_sizes && self.duration.is_some(), "-a needs a count; leave out -D")?;
        if self.all_sizes {
            self.size = LARGEST_SWEPT_SIZE;
        }
        self.moot_if(self.all_sizes, &["size"], "with -a");
        if self.endless {
            self.duration.get_or_insert(5);
            self.moot_if(
                true,
                &["margin", "report-both", "limit_bw", "limit_msgrate", "checksum"],
                "with --run_infinitely",
            );
            self.margin = 0;
        } else if let Some(duration) = self.duration {
            if !self.was_given("margin") {
                self.margin = duration / 4;
            }
            refuse_if(duration <= 2 * self.margin, "-D must be more than twice the margin of -f")?;
        }
        let timed = self.duration.is_some();
        self.moot_if(!timed, &["margin", "cpu_util"], "without -D");
        self.cpu_util &= timed;
        refuse_if(
            self.numa_node.is_some() && !self.pinned_cpus.is_empty(),
            "--numa_node and --pin_cores both choose the CPU; leave one out",
        )?;
        self.moot_if(
            timed,
            &["iters", "report-histogram", "report-histogrm", "report-unsorted"],
            "in a timed run",
        );
        self.moot_if(self.immediate, &["perform_warm_up"], "with --write_with_imm");
        self.warm_up &= !self.immediate;
        refuse_if(self.was_given("vector") && !self.events, "-X needs -e")?;
        self.moot_if(
            self.rate_limit.is_none(),
            &["rate_units", "rate_limit_type"],
            "without --rate_limit",
        );
        let bursts = self.rate_limit.is_some() || self.program.metric == Metric::LatencyUnderLoad;
        refuse_if(self.burst > 0 && !bursts, "--burst_size needs --rate_limit")
    }

    fn settle_validation(&mut self) -> Result<(), String> {
        let is_reliable = self.connection.is_reliable();
        refuse_if(self.credits && !is_reliable, "--credits needs -c RC, XRC or DC")?;
        refuse_if(
            self.validate && self.connection == Connection::Uc,
            "--data_validation needs -c RC, XRC, DC or UD",
        )?;
        if self.validate {
            let lists = self.post_list > 1 || self.receive_post_list > 1;
            refuse_if(
                self.all_sizes || self.endless || lists || self.warm_up || self.checksum,
                "--data_validation goes with none of -a, -l, --recv_post_list, --run_infinitely, --perform_warm_up and --checksum",
            )?;
            // A buffer is used again only after its message was checked.
            let slots = validation_slots(largest_message(self));
            self.moot_if(
                self.tx_depth > slots,
                &["tx-depth"],
                &format!("above {slots} with --data_validation"),
            );
            self.tx_depth = self.tx_depth.min(slots);
            // Datagrams have no flow control, so each of their receives has its own buffer.
            if is_reliable {
                let most = slots * if self.srq && self.uses_receives() { self.qps } else { 1 };
                self.moot_if(
                    self.rx_depth > most,
                    &["rx-depth"],
                    &format!("above {most} with --data_validation"),
                );
                self.rx_depth = self.rx_depth.min(most);
                self.credits = !self.program.fetches();
            }
        }
        Ok(())
    }

    fn settle_send_queue(&mut self) -> Result<(), String> {
        let list = self.post_list;
        if self.duration.is_none() {
            self.tx_depth = self.tx_depth.min(self.iterations as u32);
            refuse_if(
                !self.iterations.is_multiple_of(list.into()),
                "-n must be a multiple of the post list of -l",
            )?;
        }
        refuse_if(
            list > self.tx_depth,
            "the post list of -l does not fit the send queue; raise -t",
        )?;
        if !self.was_given("cq-mod") {
            // A timed run needs completions in its window, however large or rare the messages are.
            let is_large =
                self.size > LARGEST_MODERATED_SIZE && self.duration.is_some() && self.events;
            let most = if is_large {
                1
            } else {
                self.burst_interval(self.size).map_or(u32::MAX, |_| self.burst_for(self.size))
            };
            self.cq_moderation =
                if list > 1 { list } else { self.perftest_cq_moderation().min(most) };
        }
        self.cq_moderation = self.cq_moderation.min(self.tx_depth);
        refuse_if(
            list > 1 && !list.is_multiple_of(self.cq_moderation),
            "the post list of -l must be a multiple of -Q",
        )?;
        Ok(())
    }

    /// How many messages one completion covers in stock perftest, given the same flags.
    pub(crate) fn perftest_cq_moderation(&self) -> u32 {
        let is_large = self.size > LARGEST_MODERATED_SIZE
            && !matches!(self.connection, Connection::Ud | Connection::Raw)
            && !self.all_sizes
            && !self.events;
        match self.post_list {
            _ if self.was_given("cq-mod") => self.cq_moderation,
            1 if !is_large => DEFAULT_CQ_MODERATION.min(self.tx_depth),
            list => list,
        }
    }

    fn settle_receive_queue(&mut self) -> Result<(), String> {
        self.moot_if(
            !self.uses_receives(),
            &["rx-depth", "recv_post_list"],
            "without --write_with_imm",
        );
        if !self.uses_receives() {
            return Ok(());
        }
        if self.duration.is_none() {
            if matches!(self.connection, Connection::Uc | Connection::Ud)
                && !self.was_given("rx-depth")
            {
                self.rx_depth = UNRELIABLE_RX_DEPTH;
            }
            let sharers = if self.srq { self.qps } else { 1 };
            self.rx_depth =
                u64::from(self.rx_depth).min(self.iterations * u64::from(sharers)) as u32;
        }
        refuse_if(
            self.receives_per_qp() == 0,
            "the shared receive queue needs an entry for each QP; raise -r",
        )?;
        refuse_if(
            self.credits && self.post_list + self.receive_post_list - 1 > self.receives_per_qp(),
            "with --credits the receive queue must hold both post lists; raise -r",
        )?;
        refuse_if(
            self.receive_post_list > self.receives_per_qp(),
            "--recv_post_list is more than a QP's share of the receive queue; raise -r or -n",
        )
    }

    fn settle_report(&mut self) -> Result<(), String> {
        let suits = match self.output {
            Output::Full => true,
            Output::Latency => self.program.metric != Metric::Bandwidth,
            Output::Bandwidth | Output::MessageRate => self.program.metric == Metric::Bandwidth,
        };
        refuse_if(
            !suits,
            "--output is bandwidth or message_rate for a bandwidth test, and latency for the others",
        )?;
        refuse_if(self.json_file.as_deref() == Some(""), "--out_json_file needs a name")?;
        self.moot_if(!self.bidirectional, &["report-both"], "without -b");
        self.moot_if(self.output != Output::Full, &["checksum"], "with --output");

        self.peak &=
            self.duration.is_none() && self.iterations <= MAX_ITERATIONS_WITH_PEAK && self.sends();
        if self.peak && self.iterations * u64::from(self.qps) > MAX_MESSAGES_WITH_PEAK {
            self.peak = false;
            self.notes
                .push(format!("there is no peak for more than {MAX_MESSAGES_WITH_PEAK} messages"));
        }
        Ok(())
    }
}
