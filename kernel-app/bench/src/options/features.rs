//! The rules for flags that only some devices support, and the device features that they need.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use ibv_hermit::{Features, Gid, RateLimit, StaticRate};

use super::rules::refuse_if;
use super::{Connection, Limiter, Options, RateUnit};

/// perftest's default multicast group, `ff01:0:2:c985::`.
const DEFAULT_GROUP: Gid = Gid([0xff, 1, 0, 0, 0, 2, 0xc9, 0x85, 0, 0, 0, 0, 0, 0, 0, 0]);
/// The kbit/s to which perftest converts one MiB/s for packet pacing.
const PACED_KBPS_PER_MEBIBYTE: f64 = 8192.0;

impl Options {
    pub(super) fn check_clients(&self) -> Result<(), String> {
        if self.clients == 1 {
            return Ok(());
        }
        refuse_if(
            self.server.is_some(),
            "--clients is for the server; give each client its own -p",
        )?;
        refuse_if(
            self.two_ports || self.multicast || self.cm_control || self.endless || self.threads > 1,
            "--clients goes with none of -O, -g, -R, -z, --run_infinitely and --threads",
        )?;
        refuse_if(
            self.tcp_port.checked_add(self.clients - 1).is_none(),
            "--clients needs a lower -p",
        )
    }

    pub(super) fn settle_threads(&mut self) -> Result<(), String> {
        if self.threads == 1 {
            return Ok(());
        }
        refuse_if(
            self.two_ports || self.multicast || self.cm_data || self.events,
            "--threads goes with none of -O, -g, -R and -e",
        )?;
        if !self.was_given("qp") {
            self.qps = self.threads;
        }
        refuse_if(!self.qps.is_multiple_of(self.threads), "-q must be a multiple of --threads")?;
        refuse_if(
            (1..self.threads()).contains(&self.pinned_cpus.len()),
            "--pin_cores must name a CPU for each of the --threads",
        )?;
        // The threads' peaks need not fall at the same time.
        self.peak = false;
        Ok(())
    }

    pub(super) fn settle_ports(&mut self) -> Result<(), String> {
        let timed = self.duration.is_some() || self.endless;
        refuse_if(
            self.report_per_port && !(self.two_ports && timed),
            "--report-per-port needs -O and -D",
        )?;
        if self.two_ports {
            refuse_if(self.cm_data || self.multicast, "-O goes with neither -R nor -g")?;
            refuse_if(self.events, "-e waits on one device, so it does not go with -O")?;
            refuse_if(self.port != 1, "-O starts at port 1; leave out -i")?;
            self.qps *= 2;
        }
        Ok(())
    }

    pub(super) fn settle_multicast(&mut self) -> Result<(), String> {
        // rdma_cm takes the GID of the address that it connects to.
        if self.cm_data {
            self.moot_if(!self.handshake_is_ipv6(), &["ipv6"], "with -R; add --ipv6-addr");
            self.ipv6 = self.handshake_is_ipv6();
        }
        self.moot_if(self.gid_index.is_some(), &["ipv6"], "with -x");
        self.moot_if(!self.multicast, &["MGID"], "without -g");
        refuse_if(
            self.connectionless
                && !(self.multicast
                    && self.endless
                    && self.server.is_none()
                    && !self.reversed
                    && !self.cm_control),
            "--connectionless is for a server with -g and --run_infinitely, and without -z",
        )?;
        if !self.multicast {
            self.group = None;
            return Ok(());
        }
        refuse_if(
            self.bidirectional || self.qps > 1 || self.cm_data,
            "-g has one QP and one direction, and goes with none of -q, -b and -R",
        )?;
        self.moot_if(
            self.connection != Connection::Ud,
            &["connection"],
            "with -g, which runs on UD",
        );
        self.connection = Connection::Ud;

        let group = self.group.get_or_insert(DEFAULT_GROUP);
        let is_ipv6 = group.to_ipv4().is_none();
        refuse_if(self.ipv6 && !is_ipv6, "the group of -M is an IPv4 one; leave out --ipv6")?;
        self.ipv6 = is_ipv6;
        Ok(())
    }

    pub(super) fn settle_limiter(&mut self) -> Result<(), String> {
        refuse_if(
            self.typical_packet > 0 && self.limiter != Limiter::PacketPacing,
            "--typical_pkt_size needs --rate_limit_type=PP",
        )?;
        match self.limiter {
            Limiter::Software => {}
            _ if self.rate_limit.is_none() => self.limiter = Limiter::Software,
            Limiter::StaticRate => {
                refuse_if(
                    self.program.is_raw(),
                    "raw Ethernet has no static rate; use --rate_limit_type=PP",
                )?;
                refuse_if(self.cm_control, "--rate_limit_type=HW goes with neither -R nor -z")?;
                if self.device_rate_limit().is_none() {
                    let rates =
                        StaticRate::ALL.map(|rate| format!("{}", f64::from(rate.kbps()) / 1e6));
                    return Err(format!(
                        "--rate_limit_type=HW takes one of these Gb/s: {}",
                        Vec::from(rates).join(", ")
                    ));
                }
                self.moot_if(true, &["burst_size"], "with --rate_limit_type=HW");
            }
            Limiter::PacketPacing => {
                refuse_if(
                    !self.program.is_raw(),
                    "only raw Ethernet has packet pacing; use --rate_limit_type=HW or SW",
                )?;
                refuse_if(
                    self.device_rate_limit().is_none(),
                    "--rate_limit_type=PP takes 1 kb/s to 4294 Gb/s, with --rate_units M or g",
                )?;
            }
        }
        Ok(())
    }

    /// The rate limit of each QP, if the device is to enforce it.
    pub(crate) fn device_rate_limit(&self) -> Option<RateLimit> {
        let kbps = match (self.limiter, self.rate_unit) {
            (Limiter::StaticRate | Limiter::PacketPacing, RateUnit::Gigabits) => {
                self.rate_limit? * 1e6
            }
            (Limiter::PacketPacing, RateUnit::Mebibytes) => {
                self.rate_limit? * PACED_KBPS_PER_MEBIBYTE
            }
            _ => return None,
        };
        let kbps = u32::try_from((kbps + 0.5) as u64).ok().filter(|&kbps| kbps > 0)?;
        if self.limiter == Limiter::StaticRate {
            return StaticRate::from_kbps(kbps).map(RateLimit::Static);
        }
        Some(RateLimit::Paced {
            kbps,
            burst_bytes: (self.burst > 0).then(|| self.burst.saturating_mul(self.size)),
            typical_packet_bytes: Some(self.typical_packet).filter(|&bytes| bytes > 0),
        })
    }

    /// What a device needs for this test, each with the flag that asks for it.
    pub(crate) fn features(&self) -> impl Iterator<Item = (Features, &'static str)> {
        [
            (self.connection == Connection::Dc, Features::DC, "-c DC"),
            (self.atomic_mask.is_some(), Features::MASKED_ATOMICS, "--masked_atomics"),
            (self.limiter == Limiter::StaticRate, Features::STATIC_RATE, "--rate_limit_type=HW"),
            (
                self.limiter == Limiter::PacketPacing,
                Features::PACKET_PACING,
                "--rate_limit_type=PP",
            ),
            (self.multicast, Features::MULTICAST, "-g"),
        ]
        .into_iter()
        .filter_map(|(needed, feature, flag)| needed.then_some((feature, flag)))
    }
}
