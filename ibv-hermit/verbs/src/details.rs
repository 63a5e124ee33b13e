//! What `ibv_query_device`, `ibv_query_port` and `ibv_query_qp` report beyond the attributes.

use alloc::string::String;

/// A device's vendor, and the limits that a benchmark rarely reaches. A limit of `u32::MAX` means
/// that only memory limits the number of objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceDetails {
    /// The vendor's IEEE identifier; 0 for a software device.
    pub vendor_id: u32,
    /// The PCI device ID; 0 for a software device.
    pub part_id: u32,
    /// The version of its firmware or software.
    pub firmware: String,
    /// Bytes in one memory region.
    pub max_region_size: u64,
    /// Memory regions.
    pub max_regions: u32,
    /// Protection domains.
    pub max_pds: u32,
    /// Completion queues.
    pub max_cqs: u32,
    /// Shared receive queues.
    pub max_srqs: u32,
    /// Address handles.
    pub max_address_handles: u32,
    /// Multicast groups.
    pub max_groups: u32,
    /// Queue pairs in one group.
    pub max_group_members: u32,
    /// Whether it has XRC.
    pub has_xrc: bool,
    /// Whether it has the two 8-byte atomics.
    pub has_atomics: bool,
}

/// A link's rate, in the codes of `ibv_port_attr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkRate {
    /// 1, 16, 2, 4 and 8 stand for 1, 2, 4, 8 and 12 lanes.
    pub width: u8,
    /// The speed of each lane, as a single bit: from 1 for SDR (2.5 Gb/s) to 128 for NDR (100
    /// Gb/s).
    pub speed: u8,
}

impl LinkRate {
    /// The nominal rate in Gb/s, as `ibstat` gives it. It is 0 for an unknown code.
    pub fn gigabits(self) -> f32 {
        let of_bit = |table: &[f32], code: u8| {
            table.get(code.trailing_zeros() as usize).copied().unwrap_or_default()
        };
        of_bit(&[1.0, 4.0, 8.0, 12.0, 2.0], self.width)
            * of_bit(&[2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0], self.speed)
    }
}

/// A queue pair's current packet sequence numbers (PSNs).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceNumbers {
    /// The PSN of the next new packet to be sent. Valid in RTS.
    pub send: u32,
    /// The PSN expected of the peer's next request. Valid in RTR and RTS, if the QP has a peer.
    pub receive: u32,
}

/// A reading of the clock by which a device stamps its completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceClock {
    /// The reading.
    pub ticks: u64,
    /// Ticks in a millisecond.
    pub khz: u64,
}
