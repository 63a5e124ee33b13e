//! Device, link and QP details that only the `ibv_query_*` calls need.

use alloc::format;

use ibv_hermit::provider::HandleTable;
use ibv_hermit::{DeviceClock, DeviceDetails, Error, LinkRate, Result, SequenceNumbers};

use crate::firmware::Command;
use crate::hca::Hca;
use crate::layout::contexts::{atomic_caps, cmd_hca_cap, ptys_reg, qpc};
use crate::layout::messages::{query_qp_in, query_qp_out};
use crate::layout::{Bits, op};
use crate::queues::Engine;
use crate::{Bus, Qp};

/// Mellanox's IEEE OUI.
const VENDOR_ID: u32 = 0x02c9;
const PTYS: u16 = 0x5004;
const PROTOCOL_INFINIBAND: u8 = 1;
const PROTOCOL_ETHERNET: u8 = 4;

const X1: u8 = 1;
const X2: u8 = 16;
const X4: u8 = 2;
const X8: u8 = 4;
const X12: u8 = 8;
const SDR: u8 = 1;
const DDR: u8 = 2;
const QDR: u8 = 4;
const FDR: u8 = 16;
const EDR: u8 = 32;
const HDR: u8 = 64;
const NDR: u8 = 128;

/// The width and the speed that Linux reports for a bit of `eth_proto_oper`.
fn ethernet_rate(bit: u32) -> Option<(u8, u8)> {
    Some(match bit {
        0 | 1 | 24 | 25 => (X1, SDR),
        2..=4 | 12..=14 | 26 => (X1, QDR),
        27..=29 => (X1, EDR),
        6 | 7 | 15 | 16 => (X4, QDR),
        18 | 30 | 31 => (X1, HDR),
        8 => (X4, FDR),
        20..=23 => (X4, EDR),
        _ => return None,
    })
}

/// The width and the speed for a bit of `ext_eth_proto_oper`, which newer cards fill instead.
fn extended_ethernet_rate(bit: u32) -> Option<(u8, u8)> {
    Some(match bit {
        0 | 1 => (X1, SDR),
        3 => (X1, DDR),
        4 => (X1, QDR),
        5 => (X4, QDR),
        6 => (X1, EDR),
        7 => (X2, EDR),
        8 => (X1, HDR),
        9 => (X4, EDR),
        10 => (X2, HDR),
        11 => (X1, NDR),
        12 => (X4, HDR),
        13 => (X2, NDR),
        15 => (X8, HDR),
        16 => (X4, NDR),
        _ => return None,
    })
}

impl<B: Bus> Hca<B> {
    pub fn details(&self) -> DeviceDetails {
        let capabilities = &self.capabilities;
        let [major, minor, build] = self.firmware().version();
        let has_groups = capabilities.has(cmd_hca_cap::max_qp_mcg);
        DeviceDetails {
            vendor_id: VENDOR_ID,
            part_id: self.base.bus.device_id().into(),
            firmware: format!("{major}.{minor}.{build:04}"),
            max_region_size: 1 << capabilities.get(cmd_hca_cap::log_max_mrw_sz).min(63),
            max_regions: capabilities.limit(cmd_hca_cap::log_max_mkey),
            max_pds: capabilities.limit(cmd_hca_cap::log_max_pd),
            max_cqs: capabilities.limit(cmd_hca_cap::log_max_cq),
            max_srqs: capabilities.limit(cmd_hca_cap::log_max_srq),
            max_address_handles: HandleTable::<()>::CAPACITY,
            max_groups: if has_groups { capabilities.limit(cmd_hca_cap::log_max_mcg) } else { 0 },
            max_group_members: capabilities.get(cmd_hca_cap::max_qp_mcg),
            has_xrc: capabilities.has(cmd_hca_cap::xrc),
            has_atomics: capabilities.has_atomics(atomic_caps::atomic_size_qp),
        }
    }

    pub fn device_clock(&self) -> Result<DeviceClock> {
        self.require(cmd_hca_cap::device_frequency_khz, "timestamps")?;
        let khz = self.capabilities.get(cmd_hca_cap::device_frequency_khz).into();
        Ok(DeviceClock { ticks: self.firmware().timer(), khz })
    }

    pub fn link_rate(&self) -> Result<Option<LinkRate>> {
        let is_ethernet = self.capabilities.is_ethernet();
        let query = Bits::new(ptys_reg::BITS).set(ptys_reg::local_port, 1_u8).set(
            ptys_reg::proto_mask,
            if is_ethernet { PROTOCOL_ETHERNET } else { PROTOCOL_INFINIBAND },
        );
        let port = self.firmware().read_register(PTYS, query)?;
        let bit = |field| port.get(field).trailing_zeros();
        let rate = if is_ethernet {
            extended_ethernet_rate(bit(ptys_reg::ext_eth_proto_oper))
                .or_else(|| ethernet_rate(bit(ptys_reg::eth_proto_oper)))
        } else {
            let width =
                [X1, X2, X4, X8, X12].get(bit(ptys_reg::ib_link_width_oper) as usize).copied();
            width.zip(port.get(ptys_reg::ib_proto_oper).try_into().ok())
        };
        Ok(rate.map(|(width, speed)| LinkRate { width, speed }))
    }

    pub fn sequence_numbers(&self, qp: &Qp<B>) -> Result<SequenceNumbers> {
        let Engine::Qp(number) = qp.engine else {
            return Err(Error::Invalid("raw queue pairs and DC targets have no sequence numbers"));
        };
        let reply =
            self.firmware().execute(Command::new(op::QUERY_QP).set(query_qp_in::qpn, number))?;
        let context = reply.part(query_qp_out::qpc);
        Ok(SequenceNumbers {
            send: context.get(qpc::next_send_psn),
            receive: context.get(qpc::next_rcv_psn),
        })
    }
}
