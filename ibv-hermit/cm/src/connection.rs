//! One connection's state, and the messages that it sends.

use core::net::SocketAddrV4;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{Device, Gid, Peer, QueuePair, Result, Retries, Transition};

use crate::management_qp::Handle;
use crate::message::{Kind, Message, REASON, RECEIVER_ID, SUBJECT, lookup, reply, request};
use crate::{Id, Parameters, PortSpace, Rejection, Remote};

/// An answer may take 4.096 us times two to this power, which is half a second.
pub const RESPONSE_TIMEOUT: u8 = 17;
pub const MAX_RETRANSMISSIONS: u8 = 15;
/// 0.64 ms. Linux's 655 ms would turn each late receive into a long stall.
const RNR_TIMER: u8 = 12;
const DEFAULT_PARTITION: u16 = 0xffff;
/// RoCE has no LIDs, and says so with the permissive one.
const NO_LIDS: u32 = u32::MAX;

pub const REASON_UNKNOWN_ID: u16 = 6;
pub const REASON_WRONG_TRANSPORT: u16 = 9;
pub const REASON_WRONG_MTU: u16 = 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Resolved,
    Requesting,
    /// A request waits for the program's verdict.
    Asked,
    Replying,
    Established,
    Disconnecting,
    /// Rejected, unreachable, disconnected, or on UDP answered.
    Over,
}

/// The last message sent. It goes again if the peer repeats itself, or by the timer.
pub struct Latest {
    pub message: Message,
    pub deadline: Cycles,
    pub retransmissions: u8,
}

pub struct Connection<D: Device> {
    pub id: Id,
    pub space: PortSpace,
    pub state: State,
    pub remote: Remote,
    pub handle: Handle<D>,
    pub transaction: u64,
    pub remote_id: u32,
    /// The listener whose backlog it is in, or was.
    pub listener: Option<Id>,
    /// The server's port.
    pub port: u16,
    pub qp: Option<QueuePair<D>>,
    /// Each side's message names the first number that it expects, not the one that it sends.
    pub receive_psn: u32,
    pub send_psn: u32,
    pub retries: Retries,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub latest: Option<Latest>,
}

pub fn service(space: PortSpace, port: u16) -> u64 {
    (space as u64) << 16 | u64::from(port)
}

/// The code for a rejection in a port space.
pub fn code(rejection: Rejection, space: PortSpace) -> u16 {
    match (rejection, space) {
        (Rejection::NoListener, PortSpace::Tcp) => 8,
        (Rejection::ByProgram, PortSpace::Tcp) => 28,
        (Rejection::NoListener, PortSpace::Udp) => 1,
        (Rejection::ByProgram, PortSpace::Udp) => 2,
        (Rejection::Other(code), _) => code,
        _ => unreachable!("this crate names every rejection that it sends"),
    }
}

/// The answer that turns down the request or lookup with these identifiers.
pub fn refusal(
    space: PortSpace,
    transaction: u64,
    requester_id: u32,
    own_id: u32,
    why: Rejection,
) -> Message {
    match space {
        PortSpace::Tcp => Message::new(Kind::Reject, transaction, own_id)
            .with(RECEIVER_ID, requester_id)
            .with(REASON, code(why, space)),
        PortSpace::Udp => Message::new(Kind::LookupReply, transaction, requester_id)
            .with(lookup::REPLY_STATUS, code(why, space)),
    }
}

impl<D: Device> Connection<D> {
    pub fn message(&self, kind: Kind) -> Message {
        Message::new(kind, self.transaction, self.id.number()).with(RECEIVER_ID, self.remote_id)
    }

    pub fn refusal(&self, why: Rejection) -> Message {
        let refusal = refusal(self.space, self.transaction, self.remote_id, self.id.number(), why);
        // A requester has only a reply to turn down.
        if self.listener.is_none() { refusal.with(SUBJECT, 1u8) } else { refusal }
    }

    pub fn request(
        &self,
        qp_number: u32,
        parameters: &Parameters<'_>,
        source: SocketAddrV4,
        guid: u64,
    ) -> Result<Message> {
        let (service, path) = (service(self.space, self.port), &self.remote.path);
        let message = match self.space {
            PortSpace::Udp => Message::new(Kind::LookupRequest, self.transaction, self.id.number())
                .with(lookup::PARTITION, DEFAULT_PARTITION)
                .with(lookup::SERVICE, service),
            PortSpace::Tcp => Message::new(Kind::Request, self.transaction, self.id.number())
                .with(request::SERVICE, service)
                .with(request::GUID, guid)
                .with(request::QP, qp_number)
                .with(request::RESPONDER_RESOURCES, parameters.responder_resources)
                .with(request::INITIATOR_DEPTH, parameters.initiator_depth)
                .with(request::REMOTE_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT)
                .with(request::LOCAL_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT)
                .with(request::MAX_RETRANSMISSIONS, MAX_RETRANSMISSIONS)
                .with(request::PSN, self.receive_psn)
                .with(request::RETRY_COUNT, parameters.retries.count)
                .with(request::RNR_RETRY_COUNT, parameters.retries.rnr_count)
                .with(request::ACK_TIMEOUT, parameters.retries.timeout)
                .with(request::PARTITION, DEFAULT_PARTITION)
                .with(request::MTU, self.remote.mtu.code())
                .with(request::BOTH_LIDS, NO_LIDS)
                .with(request::LOCAL_GID, u128::from_be_bytes(Gid::from(*source.ip()).0))
                .with(request::REMOTE_GID, u128::from_be_bytes(path.gid.0))
                .with(request::TRAFFIC_CLASS, path.traffic_class)
                .with(request::HOP_LIMIT, path.hop_limit),
        };
        message
            .with_addresses(source, *self.remote.address.ip())
            .with_private_data(parameters.private_data)
    }

    pub fn reply(&self, qp_number: u32, parameters: &Parameters<'_>, guid: u64) -> Result<Message> {
        let message = match self.space {
            PortSpace::Udp => Message::new(Kind::LookupReply, self.transaction, self.remote_id)
                .with(lookup::REPLY_QP, qp_number)
                .with(lookup::REPLY_SERVICE, service(self.space, self.port))
                .with(lookup::REPLY_QKEY, crate::UDP_QKEY),
            PortSpace::Tcp => (self.message(Kind::Reply))
                .with(reply::QP, qp_number)
                .with(reply::PSN, self.receive_psn)
                .with(reply::RESPONDER_RESOURCES, parameters.responder_resources)
                .with(
                    reply::INITIATOR_DEPTH,
                    parameters.initiator_depth.min(self.remote.responder_resources),
                )
                .with(reply::RNR_RETRY_COUNT, parameters.retries.rnr_count)
                .with(reply::GUID, guid),
        };
        message.with_private_data(parameters.private_data)
    }

    /// Takes an RC queue pair from INIT to RTS, once both sides' terms are known.
    pub fn start(&self, qp: &QueuePair<D>) -> Result<()> {
        qp.modify(Transition::ReadyToReceive(Some(Peer {
            path: self.remote.path,
            mtu: self.remote.mtu,
            qp_number: self.remote.qp_number,
            psn: self.receive_psn,
            max_incoming_reads: self.responder_resources,
            min_rnr_timer: RNR_TIMER,
        })))?;
        let max_outstanding_reads = self.initiator_depth.min(self.remote.responder_resources);
        qp.modify(Transition::ReadyToSend {
            psn: self.send_psn,
            retries: self.retries,
            max_outstanding_reads,
        })
    }

    /// Flushes the queue pair of a connection that has ended. A UD one may serve others.
    pub fn release_qp(&mut self) -> Result<()> {
        self.qp.take().map_or(Ok(()), |qp| qp.modify(Transition::Error))
    }
}
