//! One connection's state, and the messages that it sends.

use core::net::SocketAddr;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{Device, Error, Gid, Peer, QueuePair, Result, Retries, Transition};

use crate::message::{
    Kind, Message, REASON, RECEIVER_ID, SERVICE_TIMEOUT, SUBJECT, lookup, reply, request,
};
use crate::own::management_qp::Handle;
use crate::{Id, Parameters, PortSpace, Rejection, Remote, UnmanagedQp};

/// The response timeout's exponent: 4.096 us * 2^17 is about half a second.
pub const RESPONSE_TIMEOUT: u8 = 17;
pub const MAX_RETRANSMISSIONS: u8 = 15;
/// The timeout exponent in the receipt acknowledgements (MRA) that we send: 69 s, as on Linux.
const RECEIPT_TIMEOUT: u8 = 24;
const DEFAULT_PARTITION: u16 = 0xffff;
/// The permissive LID for both ends, since RoCE has no LIDs.
const NO_LIDS: u32 = u32::MAX;

pub const REASON_UNKNOWN_ID: u16 = 6;
pub const REASON_WRONG_TRANSPORT: u16 = 9;
const REASON_STALE: u16 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Resolved,
    Requesting,
    /// The reply has arrived, and the program has yet to confirm it.
    Replied,
    /// A request has arrived, and the program has yet to accept or reject it.
    Asked,
    Replying,
    Established,
    Disconnecting,
    /// The connection was rejected, timed out or was disconnected; or a UDP lookup was answered.
    Over,
}

/// The last message sent. It is retransmitted on a timeout, or when the peer sends a duplicate.
pub struct Latest {
    pub message: Message,
    pub deadline: Cycles,
    pub retransmissions_left: u8,
    /// Whether a receipt acknowledgement (MRA) has already raised `retransmissions_left`.
    pub is_extended: bool,
}

pub struct Connection<D: Device> {
    pub id: Id,
    pub space: PortSpace,
    pub state: State,
    pub remote: Remote,
    pub handle: Handle<D>,
    pub transaction: u64,
    pub remote_id: u32,
    /// The listener that received the request. `None` on the client.
    pub listener: Option<Id>,
    /// This side's address and port.
    pub local: SocketAddr,
    /// The RC queue pair, unless the program moves it itself.
    pub qp: Option<QueuePair<D>>,
    pub qp_number: u32,
    /// The first PSN that this side expects. A request or reply carries this, not the send PSN.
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

/// Builds the message that rejects the request or lookup with these identifiers.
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
            .with(REASON, why.code(space)),
        PortSpace::Udp => Message::new(Kind::LookupReply, transaction, requester_id)
            .with(lookup::REPLY_STATUS, why.code(space)),
    }
}

impl<D: Device> Connection<D> {
    pub fn message(&self, kind: Kind) -> Message {
        Message::new(kind, self.transaction, self.id.number()).with(RECEIVER_ID, self.remote_id)
    }

    pub fn refusal(&self, why: Rejection) -> Message {
        let refusal = refusal(self.space, self.transaction, self.remote_id, self.id.number(), why);
        // A client has no listener, and what it rejects is always a reply.
        if self.listener.is_none() { refusal.with(SUBJECT, 1u8) } else { refusal }
    }

    /// Builds the MRA that answers a duplicate request while the program has yet to accept or
    /// reject.
    pub fn receipt(&self) -> Message {
        self.message(Kind::ReceiptAcknowledgement).with(SERVICE_TIMEOUT, RECEIPT_TIMEOUT)
    }

    /// The answer to a duplicate request after this connection is destroyed: the rejection or
    /// lookup reply that the client may have missed, or else a rejection as stale.
    pub fn final_answer(&self) -> Message {
        let latest = self.latest.as_ref().map(|latest| &latest.message);
        let verdict = latest.filter(|sent| matches!(sent.kind(), Kind::Reject | Kind::LookupReply));
        verdict.cloned().unwrap_or_else(|| self.refusal(Rejection::Other(REASON_STALE)))
    }

    pub fn request(
        &self,
        qp: UnmanagedQp,
        parameters: &Parameters<'_>,
        guid: u64,
    ) -> Result<Message> {
        let service = service(self.space, self.remote.address.port());
        let path = &self.remote.path;
        let message = match self.space {
            PortSpace::Udp => Message::new(Kind::LookupRequest, self.transaction, self.id.number())
                .with(lookup::PARTITION, DEFAULT_PARTITION)
                .with(lookup::SERVICE, service),
            PortSpace::Tcp => Message::new(Kind::Request, self.transaction, self.id.number())
                .with(request::SERVICE, service)
                .with(request::GUID, guid)
                .with(request::QP, qp.number)
                .with(request::SRQ, qp.has_srq)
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
                .with(request::LOCAL_GID, u128::from_be_bytes(Gid::from(self.local.ip()).0))
                .with(request::REMOTE_GID, u128::from_be_bytes(path.gid.0))
                .with(request::TRAFFIC_CLASS, path.traffic_class)
                .with(request::HOP_LIMIT, path.hop_limit),
        };
        message
            .with_addresses(self.local, self.remote.address.ip())
            .with_private_data(parameters.private_data)
    }

    pub fn reply(
        &self,
        qp: UnmanagedQp,
        parameters: &Parameters<'_>,
        guid: u64,
    ) -> Result<Message> {
        let message = match self.space {
            PortSpace::Udp => Message::new(Kind::LookupReply, self.transaction, self.remote_id)
                .with(lookup::REPLY_QP, qp.number)
                .with(lookup::REPLY_SERVICE, service(self.space, self.local.port()))
                .with(lookup::REPLY_QKEY, crate::UDP_QKEY),
            PortSpace::Tcp => (self.message(Kind::Reply))
                .with(reply::QP, qp.number)
                .with(reply::SRQ, qp.has_srq)
                .with(reply::PSN, self.receive_psn)
                .with(reply::RESPONDER_RESOURCES, self.responder_resources)
                .with(
                    reply::INITIATOR_DEPTH,
                    parameters.initiator_depth.min(self.remote.responder_resources),
                )
                .with(reply::RNR_RETRY_COUNT, parameters.retries.rnr_count)
                .with(reply::GUID, guid),
        };
        message.with_private_data(parameters.private_data)
    }

    /// What takes an RC queue pair from INIT to RTS, once both sides' parameters are known.
    pub fn transitions(&self) -> Result<[Transition; 2]> {
        if matches!(self.state, State::Resolved | State::Requesting) {
            return Err(Error::Invalid("the peer has not answered yet"));
        }
        let peer = Peer {
            path: self.remote.path,
            mtu: self.remote.mtu,
            qp_number: self.remote.qp_number,
            psn: self.receive_psn,
            max_incoming_reads: self.responder_resources,
            min_rnr_timer: Peer::DEFAULT_RNR_TIMER,
        };
        let max_outstanding_reads = self.initiator_depth.min(self.remote.responder_resources);
        let sending = Transition::ReadyToSend {
            psn: self.send_psn,
            retries: self.retries,
            max_outstanding_reads,
        };
        Ok([Transition::ReadyToReceive(Some(peer)), sending])
    }

    pub fn start(&self, qp: &QueuePair<D>) -> Result<()> {
        self.transitions()?.into_iter().try_for_each(|transition| qp.modify(transition))
    }

    /// Flushes the QP of a connection that has ended. A UD QP is not stored here and so not
    /// flushed, since it may serve other peers.
    pub fn release_qp(&mut self) -> Result<()> {
        self.qp.take().map_or(Ok(()), |qp| qp.modify(Transition::Error))
    }
}
