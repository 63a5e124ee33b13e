//! What a device and its ports can do.

use crate::{Mac, Mtu};

/// A device's identity and limits.
#[derive(Clone, Copy, Debug)]
pub struct DeviceAttributes {
    /// The device's name, such as `soft0`.
    pub name: &'static str,
    /// The number of ports. Ports are numbered from 1.
    pub ports: u8,
    /// Queue pairs that can exist at once.
    pub max_qp: u32,
    /// Work requests in one queue.
    pub max_queue_depth: u32,
    /// Scatter/gather entries in one work request.
    pub max_sge: u32,
    /// Inline bytes in one work request.
    pub max_inline: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Reads and atomics outstanding on one queue pair.
    pub max_outstanding_reads: u8,
    /// Interrupt vectors that completion queues can choose from.
    pub completion_vectors: u32,
}

/// The kind of network behind a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// RoCE.
    Ethernet,
    /// Native InfiniBand.
    InfiniBand,
}

/// A port's state and limits.
#[derive(Clone, Copy, Debug)]
pub struct PortAttributes {
    /// Whether the link is up.
    pub active: bool,
    /// The kind of network.
    pub link_layer: LinkLayer,
    /// The largest path MTU that the link carries.
    pub active_mtu: Mtu,
    /// The largest message, in bytes.
    pub max_message: u32,
    /// The number of GID indices. Some may be empty.
    pub gid_table_len: u8,
    /// The LID. InfiniBand only.
    pub lid: u16,
    /// The MAC address. Ethernet only.
    pub mac: Mac,
    /// The largest frame payload, in bytes. Ethernet only.
    pub ethernet_mtu: u16,
}

/// Packet counts since the device was opened. They leave out ARP and TCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets sent.
    pub sent: u64,
    /// Intact packets received.
    pub received: u64,
    /// Request packets retransmitted.
    pub retransmitted: u64,
    /// Requests received that had been executed already.
    pub duplicates: u64,
    /// Requests received with a PSN ahead of the expected one.
    pub out_of_sequence: u64,
    /// Packets with a wrong ICRC or impossible lengths.
    pub damaged: u64,
    /// Packets that no QP accepted, and packets of unreliable transports that could not be
    /// delivered.
    pub dropped: u64,
    /// "Receiver not ready" NAKs sent and received.
    pub rnr_naks: u64,
    /// RoCEv1 frames received. No device here supports RoCEv1.
    pub roce_v1: u64,
}

impl Counters {
    /// The counts under the names that Linux's soft-RoCE gives them, where it has one.
    pub(crate) fn named(self) -> [(&'static str, u64); 8] {
        [
            ("hw_counters/sent_pkts", self.sent),
            ("hw_counters/rcvd_pkts", self.received),
            ("hw_counters/duplicate_request", self.duplicates),
            ("hw_counters/out_of_seq_request", self.out_of_sequence),
            ("hw_counters/retransmitted_pkts", self.retransmitted),
            ("hw_counters/rnr_naks", self.rnr_naks),
            ("counters/port_rcv_errors", self.damaged),
            ("hw_counters/dropped_pkts", self.dropped),
        ]
    }
}

/// A queue pair's transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// The sending end of an extended reliable connection.
    XrcSend,
    /// The receiving end of an extended reliable connection.
    XrcReceive,
    /// Whole Ethernet frames.
    RawPacket,
    /// QP1: UD with the number 1, on which a port's connection manager listens.
    Management,
    /// The sending end of the dynamically connected transport: reliable, and each request names
    /// its target. It has no receive queue.
    DcInitiator,
    /// The receiving end of DC, which answers any initiator that knows its key. It needs an SRQ and
    /// has no send queue. It gets its QP number on reaching RTR, and stays in that state.
    DcTarget,
}

/// The dimensions of a send or receive queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSize {
    /// Work requests outstanding at once.
    pub depth: u32,
    /// Scatter/gather entries in each.
    pub max_sge: u32,
}

impl QueueSize {
    /// A queue of `depth` requests with one buffer each.
    pub const fn new(depth: u32) -> Self {
        Self { depth, max_sge: 1 }
    }
}

bitflags::bitflags! {
    /// What may be done to a memory region, or through a queue pair. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Receives, and the results of reads and atomics, may land here.
        const LOCAL_WRITE = 1;
        /// The peer may write.
        const REMOTE_WRITE = 2;
        /// The peer may read.
        const REMOTE_READ = 4;
        /// The peer may run atomics.
        const REMOTE_ATOMIC = 8;
    }
}

impl Access {
    /// The device may reorder its PCIe accesses to a region, which is faster on some hosts. The last
    /// byte of a message may then arrive before the rest, so only a completion shows that it is whole.
    ///
    /// It is a hint and no right, so [`all`](Self::all) leaves it out.
    pub const RELAXED_ORDERING: Self = Self::from_bits_retain(1 << 20);

    /// [Windows](crate::MemoryWindow) may be bound to the region. [`all`](Self::all) leaves it out too.
    pub const WINDOW_BIND: Self = Self::from_bits_retain(1 << 4);
}
