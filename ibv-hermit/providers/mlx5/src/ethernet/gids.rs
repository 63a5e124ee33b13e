//! The port's RoCEv2 GIDs, which are its interface's addresses.

use ibv_hermit::{Error, Gid, Result};
use spin::mutex::SpinMutex;

use super::port::{blank, change};
use crate::Bus;
use crate::firmware::Command;
use crate::hca::Hca;
use crate::layout::contexts::{
    cmd_hca_cap, modify_nic_vport_field_select as select, nic_vport_context, roce_addr_layout,
    roce_cap,
};
use crate::layout::messages::set_roce_address_in;
use crate::layout::{Bits, op};

const ROCE_V2: u8 = 2;
const OVER_IPV4: u32 = 1 << 1;
const OVER_IPV6: u32 = 1 << 2;

/// A GID's kind, numbered by the index that Linux's soft-RoCE gives it. The IPv4 GID also appears
/// at index 3, where Linux has it on a ConnectX.
#[derive(Clone, Copy)]
pub enum GidKind {
    LinkLocal = 0,
    Ipv4 = 1,
    Ipv6 = 2,
}

const BY_INDEX: [GidKind; 4] = [GidKind::LinkLocal, GidKind::Ipv4, GidKind::Ipv6, GidKind::Ipv4];

/// Each GID with its index in the card's table, indexed by `GidKind`.
#[derive(Default)]
pub struct Gids(SpinMutex<[Option<(Gid, u8)>; 3]>);

pub const GID_TABLE_LEN: u8 = BY_INDEX.len() as u8;

impl<B: Bus> Hca<B> {
    fn has_roce(&self, ip_version: u32, entries: u32) -> bool {
        let roce = &self.capabilities.roce;
        roce.get(roce_cap::roce_version) & 1 << ROCE_V2 != 0
            && roce.get(roce_cap::l3_type) & ip_version != 0
            && roce.get(roce_cap::roce_address_table_size) >= entries
    }

    pub fn require_roce(&self) -> Result<()> {
        let lack = self.base.lacks("RoCEv2 over IPv4; it may be turned off on its host");
        self.has_roce(OVER_IPV4, 1).then_some(()).ok_or(lack)
    }

    pub fn require_roce_over_ipv6(&self) -> Result<()> {
        let is_offered = self.require_roce().is_ok() && self.has_roce(OVER_IPV6, 3);
        is_offered.then_some(()).ok_or(self.base.lacks("RoCEv2 over IPv6"))
    }

    pub fn enable_roce(&self) -> Result<()> {
        let switch =
            |on: bool| change(select::roce_en, blank().set(nic_vport_context::roce_en, on));
        let mut firmware = self.firmware();
        firmware.execute(switch(true))?;
        firmware.remember(select::roce_en.offset as u32, switch(false));
        Ok(())
    }

    /// Sets a GID and returns the previous one. The caller has checked that the card supports RoCE
    /// over this IP version.
    pub fn set_gid(&self, kind: GidKind, gid: Gid) -> Result<Option<Gid>> {
        let port = self.ethernet()?;
        let last = self.capabilities.roce.get(roce_cap::roce_address_table_size) - 1;
        let index = last.min(kind as u32);
        let set = |entry: Bits| {
            Command::new(op::SET_ROCE_ADDRESS)
                .set(set_roce_address_in::roce_address_index, index)
                .set(
                    set_roce_address_in::vhca_port_num,
                    self.capabilities.has(cmd_hca_cap::num_vhca_ports),
                )
                .put(set_roce_address_in::roce_address, entry)
        };
        let empty = Bits::new(roce_addr_layout::BITS)
            .set(roce_addr_layout::roce_version, ROCE_V2)
            .set(roce_addr_layout::roce_l3_type, gid.to_ipv4().is_none());
        let entry = empty
            .clone()
            .put(roce_addr_layout::source_l3_address, gid.0)
            .set(roce_addr_layout::vlan_valid, port.vlan.is_some())
            .set(roce_addr_layout::vlan_id, port.vlan.unwrap_or(0))
            .put(roce_addr_layout::source_mac_47_32, port.mac.0);
        let mut gids = self.lock(&port.gids.0);
        let mut firmware = self.firmware();
        firmware.execute(set(entry))?;
        firmware.remember(index, set(empty));
        Ok(gids[kind as usize].replace((gid, index as u8)).map(|(former, _)| former))
    }

    /// Empties the IPv4 GID's entry, unless that would mean waiting for a lock.
    pub fn try_remove_ipv4_gid(&self) {
        if let Ok(port) = self.ethernet()
            && let Some(mut gids) = port.gids.0.try_lock()
            && let Some(mut firmware) = self.serve()
            && let Some((_, index)) = gids[GidKind::Ipv4 as usize].take()
        {
            firmware.undo(op::SET_ROCE_ADDRESS, index.into());
        }
    }

    /// The GID at one of the API's indices, with its index in the card's table.
    pub fn roce_gid(&self, index: u8) -> Result<Option<(Gid, u8)>> {
        Error::check_limit("GID index", index.into(), u64::from(GID_TABLE_LEN) - 1)?;
        Ok(self.lock(&self.ethernet()?.gids.0)[BY_INDEX[usize::from(index)] as usize])
    }

    /// As [`roce_gid`](Self::roce_gid), for a path's source GID: a missing GID is an error.
    pub fn source_gid(&self, index: u8) -> Result<(Gid, u8)> {
        let found = self.roce_gid(index).ok().flatten();
        found.ok_or(Error::Invalid("the port has no GID at the source index"))
    }

    pub fn owns(&self, gid: Gid) -> bool {
        (0..GID_TABLE_LEN).any(|index| self.source_gid(index).is_ok_and(|(own, _)| own == gid))
    }
}
