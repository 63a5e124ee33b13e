//! The settings and the state machine of a queue pair.

use crate::{
    Access, CompletionQueue, Device, Error, Features, Mtu, Path, QueueSize, Result,
    SharedReceiveQueue, Transport, XrcDomain,
};

/// The settings of a new queue pair.
#[derive(Debug)]
#[non_exhaustive]
pub struct QpConfig<'a, D: Device> {
    /// The transport service.
    pub transport: Transport,
    /// Takes the send queue's completions.
    pub send_cq: &'a CompletionQueue<D>,
    /// Takes the receive queue's completions.
    pub receive_cq: &'a CompletionQueue<D>,
    /// The send queue's size.
    pub send: QueueSize,
    /// The receive queue's size. Unused with a shared receive queue.
    pub receive: QueueSize,
    /// The most inline bytes in one request.
    pub max_inline: u32,
    /// An SRQ to use instead of the queue pair's own receive queue.
    pub srq: Option<&'a SharedReceiveQueue<D>>,
    /// Needed by [`Transport::XrcReceive`].
    pub xrc_domain: Option<&'a XrcDomain<D>>,
    /// The optional features that the QP's requests will use. Masked atomics and windows must be
    /// declared here, because their WQEs are larger.
    pub features: Features,
}

impl<'a, D: Device> QpConfig<'a, D> {
    /// Two queues of `depth` single-buffer requests that both complete to `cq`.
    pub fn new(transport: Transport, cq: &'a CompletionQueue<D>, depth: u32) -> Self {
        Self {
            transport,
            send_cq: cq,
            receive_cq: cq,
            send: QueueSize::new(depth),
            receive: QueueSize::new(depth),
            max_inline: 0,
            srq: None,
            xrc_domain: None,
            features: Features::empty(),
        }
    }
}

/// The remote end of a connection, and the local responder's settings for its requests.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// How to reach it.
    pub path: Path,
    /// The path MTU, which must be the same at both ends.
    pub mtu: Mtu,
    /// Its queue pair.
    pub qp_number: u32,
    /// The first packet sequence number that it sends.
    pub psn: u32,
    /// How many reads and atomics it may have outstanding.
    pub max_incoming_reads: u8,
    /// How long the peer must wait after an RNR NAK, as an InfiniBand timer code from 0 to 31.
    pub min_rnr_timer: u8,
}

impl Peer {
    /// The code for 0.64 ms, perftest's `min_rnr_timer`. Linux's rdma_cm would give 655 ms, which
    /// turns each late receive into a long stall.
    pub const DEFAULT_RNR_TIMER: u8 = 12;
}

/// The settings of a DC initiator or target. Neither has a fixed peer.
#[derive(Clone, Copy, Debug)]
pub struct DcSettings {
    /// The local port and GID, and how packets are marked. Its `gid` and `lid` are unused.
    pub path: Path,
    /// The path MTU, which must be the same at both ends.
    pub mtu: Mtu,
    /// The access key that an initiator must present. Targets only.
    pub key: u64,
    /// As in [`Peer`]. Targets only.
    pub min_rnr_timer: u8,
}

/// The timeout and retry limits of a reliable queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    /// The ACK timeout's exponent, up to 31: the timeout is 4.096 us * 2^`timeout`. 0 waits for
    /// ever.
    pub timeout: u8,
    /// Retries after a timeout or a sequence error, up to 7.
    pub count: u8,
    /// Retries after an RNR NAK, up to 6. The value 7 means no limit.
    pub rnr_count: u8,
}

impl Default for Retries {
    fn default() -> Self {
        Self { timeout: 14, count: 7, rnr_count: 7 }
    }
}

/// A move to another state, with the settings that it needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Transition {
    /// From any state. Outstanding requests vanish without completions.
    Reset,
    /// From RESET or INIT. Receives may be posted from here on.
    Init {
        /// The local port, from 1.
        port: u8,
        /// What the peer may do.
        access: Access,
        /// The key that datagrams must carry. UD only.
        qkey: u32,
    },
    /// From INIT. The connected transports need a peer; UD and raw packets take none.
    ReadyToReceive(Option<Peer>),
    /// From RTR. Sends may be posted from here on.
    ReadyToSend {
        /// The first packet sequence number to send.
        psn: u32,
        /// Reliable transports only.
        retries: Retries,
        /// Reads and atomics outstanding at once; further ones wait in the queue.
        max_outstanding_reads: u8,
    },
    /// From any state. Outstanding and later requests complete as flushed.
    Error,
    /// From INIT to RTR, for both ends of DC.
    ReadyForDc(DcSettings),
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpState {
    /// RESET: takes no requests.
    Reset,
    /// INIT: takes receives, ignores packets.
    Init,
    /// RTR: answers the peer.
    ReadyToReceive,
    /// RTS: fully working.
    ReadyToSend,
    /// ERR: flushes every request.
    Error,
}

impl QpState {
    /// The state that `transition` leads to, if it is allowed from this one.
    pub fn after(self, transition: &Transition) -> Result<Self> {
        let refuse = |action| Err(Error::State { state: self, action });
        match (transition, self) {
            (Transition::Reset, _) => Ok(Self::Reset),
            (Transition::Error, _) => Ok(Self::Error),
            (Transition::Init { .. }, Self::Reset | Self::Init) => Ok(Self::Init),
            (Transition::Init { .. }, _) => refuse("move to INIT"),
            (Transition::ReadyToReceive(_) | Transition::ReadyForDc(_), Self::Init) => {
                Ok(Self::ReadyToReceive)
            }
            (Transition::ReadyToReceive(_) | Transition::ReadyForDc(_), _) => refuse("move to RTR"),
            (Transition::ReadyToSend { .. }, Self::ReadyToReceive) => Ok(Self::ReadyToSend),
            (Transition::ReadyToSend { .. }, _) => refuse("move to RTS"),
        }
    }
}
