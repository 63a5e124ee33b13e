//! What the card can do, and the few settings that the driver chooses.

use ibv_hermit::{Features, Result};

use super::{Command, Firmware};
use crate::Bus;
use crate::layout::contexts::{atomic_caps, cmd_hca_cap, qos_cap, roce_cap};
use crate::layout::messages::{query_hca_cap_out, set_hca_cap_in};
use crate::layout::{Bits, Field, newer, op};

/// log2 of the QP count to ask for: twice what the driver can address, since the firmware keeps
/// some QPs for itself.
const LOG_QPS: u32 = 17;

#[derive(Clone, Copy)]
enum Page {
    General = 0,
    Ethernet = 1,
    Atomic = 3,
    Roce = 4,
    FlowTables = 7,
    Qos = 0xc,
}

#[derive(Clone, Copy)]
enum Which {
    Possible = 0,
    Current = 1,
}

/// The card's current capabilities. A capability page that the card lacks is all zeros.
pub struct Capabilities {
    pub general: Bits,
    pub ethernet: Bits,
    pub atomic: Bits,
    pub roce: Bits,
    pub flow_tables: Bits,
    pub qos: Bits,
}

impl Capabilities {
    pub fn has(&self, field: Field) -> bool {
        self.general.has(field)
    }

    pub fn get(&self, field: Field) -> u32 {
        self.general.get(field)
    }

    /// The limit whose logarithm the field holds.
    pub fn limit(&self, field: Field) -> u32 {
        1 << self.get(field).min(31)
    }

    pub fn is_ethernet(&self) -> bool {
        self.get(cmd_hca_cap::port_type) == 1
    }

    /// Whether a key can have relaxed ordering for writes, and for reads. `is_allowed` is the
    /// function's PCIe setting.
    pub fn relaxed_ordering(&self, is_allowed: bool) -> [bool; 2] {
        let reads = self.has(newer::relaxed_ordering_read)
            || self.has(cmd_hca_cap::relaxed_ordering_read) && is_allowed;
        [self.has(cmd_hca_cap::relaxed_ordering_write), reads]
    }

    /// Whether the card has both 8-byte atomics and returns their results in host byte order.
    /// `sizes` is `atomic_size_qp` or `atomic_size_dc`.
    pub fn has_atomics(&self, sizes: Field) -> bool {
        let both = 0b11;
        let eight_bytes = 8;
        self.atomic.get(atomic_caps::atomic_operations) & both == both
            && self.atomic.get(sizes) & eight_bytes != 0
            && self.atomic.get(atomic_caps::atomic_req_8B_endianness_mode) == 1
    }

    pub fn features(&self) -> Features {
        let both_masked = 0b1100;
        let offers = [
            (Features::DC, self.has(cmd_hca_cap::dct)),
            (
                Features::MASKED_ATOMICS,
                self.has_atomics(atomic_caps::atomic_size_qp)
                    && self.atomic.get(atomic_caps::atomic_operations) & both_masked == both_masked,
            ),
            (Features::MULTICAST, self.has(cmd_hca_cap::max_qp_mcg)),
            (Features::WINDOWS, self.has(cmd_hca_cap::imaicl)),
            // The lowest bit is the port's own speed. perftest has no static rates on RoCE either.
            (
                Features::STATIC_RATE,
                !self.is_ethernet() && self.get(cmd_hca_cap::stat_rate_support) > 1,
            ),
            (
                Features::PACKET_PACING,
                self.is_ethernet()
                    && self.qos.has(qos_cap::packet_pacing)
                    && self.qos.has(qos_cap::packet_pacing_rate_table_size),
            ),
        ];
        offers
            .into_iter()
            .filter(|(_, is_offered)| *is_offered)
            .map(|(feature, _)| feature)
            .collect()
    }
}

/// Chooses a queue's timestamp format, which must be set even if timestamps are unused:
/// free-running (0), or the default (1) on a card that has only a real-time clock.
pub fn time_stamp_format(capability: u32) -> u32 {
    (capability == 1).into()
}

impl<B: Bus> Firmware<B> {
    fn query(&mut self, page: Page, which: Which) -> Result<Bits> {
        let command = Command::new(op::QUERY_HCA_CAP).variant((page as u16) << 1 | which as u16);
        Ok(self.execute(command)?.part(query_hca_cap_out::capability))
    }

    fn choose(&mut self, page: Page, values: &[u8]) -> Result<()> {
        let command = Command::new(op::SET_HCA_CAP).variant((page as u16) << 1);
        self.execute(command.put(set_hca_cap_in::capability, values)).map(drop)
    }

    /// Sets the capabilities that the driver needs. This must run before `INIT_HCA`.
    pub(super) fn choose_capabilities(&mut self) -> Result<Bits> {
        let possible = self.query(Page::General, Which::Possible)?;
        let mut general = self
            .query(Page::General, Which::Current)?
            .set(cmd_hca_cap::log_max_qp, possible.get(cmd_hca_cap::log_max_qp).min(LOG_QPS))
            .set(cmd_hca_cap::dct, possible.has(cmd_hca_cap::dct))
            // 128 P_Keys, no mailbox checksums, 4 KiB UARs and 64-byte cache lines.
            .set(cmd_hca_cap::pkey_table_size, 0_u8)
            .set(cmd_hca_cap::cmdif_checksum, 0_u8)
            .set(cmd_hca_cap::log_uar_page_sz, 0_u8)
            .set(cmd_hca_cap::cache_line_128byte, false);
        if general.has(cmd_hca_cap::roce_rw_supported) && possible.has(cmd_hca_cap::roce) {
            general = general.set(cmd_hca_cap::roce, true);
        }
        self.choose(Page::General, &general.0[..cmd_hca_cap::BITS / 8])?;

        if general.has(cmd_hca_cap::atomic)
            && self
                .query(Page::Atomic, Which::Current)?
                .has(atomic_caps::supported_atomic_req_8B_endianness_mode_1)
        {
            let host_order =
                Bits::new(atomic_caps::BITS).set(atomic_caps::atomic_req_8B_endianness_mode, 1_u8);
            self.choose(Page::Atomic, &host_order.0)?;
        }
        let own_ports = roce_cap::sw_r_roce_src_udp_port;
        if general.has(cmd_hca_cap::roce) && self.query(Page::Roce, Which::Possible)?.has(own_ports)
        {
            let roce = self.query(Page::Roce, Which::Current)?;
            if !roce.has(own_ports) {
                self.choose(Page::Roce, &roce.set(own_ports, true).0[..roce_cap::BITS / 8])?;
            }
        }
        Ok(general)
    }

    /// Reads the capabilities in effect. This must run after `INIT_HCA`.
    pub(super) fn capabilities(&mut self) -> Result<Capabilities> {
        let general = self.query(Page::General, Which::Current)?;
        let mut page = |page, offered| match general.has(offered) {
            true => self.query(page, Which::Current),
            false => Ok(Bits::new(query_hca_cap_out::capability.width)),
        };
        Ok(Capabilities {
            ethernet: page(Page::Ethernet, cmd_hca_cap::eth_net_offloads)?,
            atomic: page(Page::Atomic, cmd_hca_cap::atomic)?,
            roce: page(Page::Roce, cmd_hca_cap::roce)?,
            flow_tables: page(Page::FlowTables, cmd_hca_cap::nic_flow_table)?,
            qos: page(Page::Qos, cmd_hca_cap::qos)?,
            general,
        })
    }
}
