//! Handles messages from peers. A message that fits no connection's state changes nothing.

use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use ibv_hermit::grh::Grh;
use ibv_hermit::{Device, Mtu, Result};

use crate::message::{
    DISCONNECT_QP, Kind, Message, REASON, RECEIVER_ID, SENDER_ID, SERVICE_TIMEOUT, SUBJECT,
    TRANSACTION, lookup, reply, request,
};
use crate::own::connection::{
    REASON_UNKNOWN_ID, REASON_WRONG_TRANSPORT, RESPONSE_TIMEOUT, State, refusal,
};
use crate::own::{OwnManager, timeout};
use crate::{Event, EventKind, Id, PortSpace, Rejection, Remote};

/// The most extra time that a peer's MRA is granted. Linux asks for 68 s when its program is slow
/// to accept.
const LONGEST_EXTENSION: Duration = Duration::from_secs(20);
/// Limits the work of one call, so that it returns even under a flood of messages.
const MESSAGES_PER_CALL: usize = 64;
const TRANSPORT_RC: u64 = 0;

impl<D: Device> OwnManager<D> {
    pub(crate) fn take_messages(&mut self) -> Result<()> {
        for _ in 0..MESSAGES_PER_CALL {
            let Some((header, message)) = self.qp.receive()? else { break };
            match message.kind() {
                Kind::Request => self.take_request(PortSpace::Tcp, &header, &message)?,
                Kind::LookupRequest => self.take_request(PortSpace::Udp, &header, &message)?,
                _ => self.take_answer(&header, &message)?,
            }
        }
        Ok(())
    }

    /// Sends to a peer with which there is no connection, if it can be reached.
    fn answer_stranger(&mut self, header: &Grh, message: &Message) -> Result<()> {
        let handle = self.path_back(header).and_then(|path| self.qp.address(&path).ok());
        handle.map_or(Ok(()), |handle| self.qp.send(&handle, message))
    }

    fn take_duplicate_request(&mut self, id: Id) -> Result<()> {
        match self.connections.get(&id) {
            Some(waiting) if waiting.state == State::Asked && waiting.space == PortSpace::Tcp => {
                self.qp.send(&waiting.handle, &waiting.receipt())
            }
            _ => self.repeat(id),
        }
    }

    fn take_request(&mut self, space: PortSpace, header: &Grh, message: &Message) -> Result<()> {
        let source = header.source.to_ip();
        let transaction = message.get(TRANSACTION);
        let remote_id = message.get(SENDER_ID) as u32;
        if let Some(&known) = self.requests.get(&(source, remote_id)) {
            return self.take_duplicate_request(known);
        }
        if let Some(answer) = self.timewait.answer((source, remote_id), self.context.now()) {
            return self.answer_stranger(header, &answer);
        }
        let service =
            message.get(if space == PortSpace::Tcp { request::SERVICE } else { lookup::SERVICE });
        let is_served = service >> 16 == space as u64 && self.served(header.destination).is_some();
        let listener = self
            .listeners
            .get(&service)
            .filter(|it| is_served && it.takes(header.destination.to_ip()));
        let mtu = if space == PortSpace::Tcp {
            Mtu::from_code(message.get(request::MTU) as u8)
        } else {
            Some(self.active_mtu)
        };
        let terms = match (listener.zip(message.source_port(source)), mtu) {
            (None, _) => Err(Rejection::NoListener),
            (_, None) => Err(Rejection::Mtu(self.active_mtu)),
            _ if space == PortSpace::Tcp && message.get(request::TRANSPORT) != TRANSPORT_RC => {
                Err(Rejection::Other(REASON_WRONG_TRANSPORT))
            }
            (Some((listener, _)), _) if listener.room == 0 => return Ok(()),
            (Some((listener, source_port)), Some(mtu)) => Ok((listener.id, source_port, mtu)),
        };
        let (listener, source_port, mtu) = match terms {
            Ok(terms) => terms,
            Err(why) => {
                return self
                    .answer_stranger(header, &refusal(space, transaction, remote_id, 0, why));
            }
        };
        let Some(path) = self.path_back(header) else { return Ok(()) };
        let Ok(handle) = self.qp.address(&path) else { return Ok(()) };

        let local = SocketAddr::new(header.destination.to_ip(), service as u16);
        let remote = Remote::new(SocketAddr::new(source, source_port), path, mtu);
        let mut connection = self.new_connection(space, local, remote, handle);
        connection.state = State::Asked;
        connection.listener = Some(listener);
        connection.transaction = transaction;
        connection.remote_id = remote_id;
        let remote = &mut connection.remote;
        remote.private_data = message.private_data().into();
        if space == PortSpace::Tcp {
            remote.qp_number = message.get(request::QP) as u32;
            remote.responder_resources = message.get(request::RESPONDER_RESOURCES) as u8;
            remote.initiator_depth = message.get(request::INITIATOR_DEPTH) as u8;
            remote.retry_count = message.get(request::RETRY_COUNT) as u8;
            remote.rnr_retry_count = message.get(request::RNR_RETRY_COUNT) as u8;
            remote.flow_control = message.get(request::FLOW_CONTROL) != 0;
            remote.has_srq = message.get(request::SRQ) != 0;
            remote.path.traffic_class = message.get(request::TRAFFIC_CLASS) as u8;
            remote.path.flow_label = message.get(request::FLOW_LABEL) as u32;
            connection.send_psn = message.get(request::PSN) as u32;
            // These hold for a program that moves its queue pair before it accepts.
            let most_reads = self.context.attributes().max_outstanding_reads;
            connection.responder_resources = remote.initiator_depth.min(most_reads);
            connection.initiator_depth = remote.responder_resources.min(most_reads);
            connection.retries.count = remote.retry_count;
            connection.retries.rnr_count = remote.rnr_retry_count;
        }
        let id = connection.id;
        self.events.push_back(Event {
            id,
            kind: EventKind::ConnectRequest(listener, connection.remote.clone()),
        });
        self.listeners.entry(service).and_modify(|listener| listener.room -= 1);
        self.requests.insert((source, remote_id), id);
        self.connections.insert(id, connection);
        Ok(())
    }

    /// The connection that a message is for, and its state.
    fn addressee(&self, source: IpAddr, message: &Message) -> Option<(Id, State)> {
        let sender = message.get(SENDER_ID) as u32;
        let is_lookup = message.kind() == Kind::LookupReply;
        let id = match message.get(RECEIVER_ID) as u32 {
            _ if is_lookup => Id::new(sender),
            // A client that gives up before any reply does not know our identifier, and sends 0.
            0 => *self.requests.get(&(source, sender))?,
            id => Id::new(id),
        };
        let connection = self.connections.get(&id)?;
        let fits = connection.remote.address.ip() == source
            && (connection.space == PortSpace::Udp) == is_lookup
            && (connection.state == State::Requesting || connection.remote_id == sender);
        fits.then_some((id, connection.state))
    }

    fn take_answer(&mut self, header: &Grh, message: &Message) -> Result<()> {
        let answer = |kind| {
            let own_id = message.get(RECEIVER_ID) as u32;
            let sender = message.get(SENDER_ID);
            Message::new(kind, message.get(TRANSACTION), own_id).with(RECEIVER_ID, sender)
        };
        let addressee = self.addressee(header.source.to_ip(), message);
        if message.kind() == Kind::DisconnectRequest {
            // Always reply: an earlier reply may have been lost, and the connection destroyed
            // since.
            self.answer_stranger(header, &answer(Kind::DisconnectReply))?;
        }
        let Some((id, state)) = addressee else {
            if message.kind() == Kind::Reply {
                self.answer_stranger(
                    header,
                    &answer(Kind::Reject).with(SUBJECT, 1u8).with(REASON, REASON_UNKNOWN_ID),
                )?;
            }
            return Ok(());
        };
        let rejected = |reason, space| {
            EventKind::Rejected(
                Rejection::from_code(message.get(reason) as u16, space),
                message.private_data().into(),
            )
        };
        match (message.kind(), state) {
            (Kind::Reply, State::Requesting) => self.take_reply(id, message),
            (Kind::Reply, State::Established) => self.repeat(id),
            (Kind::ReadyToUse, State::Replying) => {
                self.set_state(id, State::Established);
                self.announce_established(id);
                Ok(())
            }
            (Kind::LookupReply, State::Requesting) if message.get(lookup::REPLY_STATUS) != 0 => {
                self.end(id, rejected(lookup::REPLY_STATUS, PortSpace::Udp))
            }
            (Kind::LookupReply, State::Requesting) => {
                if let Some(connection) = self.set_state(id, State::Over) {
                    connection.remote.qp_number = message.get(lookup::REPLY_QP) as u32;
                    connection.remote.qkey = message.get(lookup::REPLY_QKEY) as u32;
                    connection.remote.private_data = message.private_data().into();
                }
                self.announce_established(id);
                Ok(())
            }
            (
                Kind::Reject,
                State::Requesting
                | State::Replied
                | State::Asked
                | State::Replying
                | State::Established,
            ) => self.end(id, rejected(REASON, PortSpace::Tcp)),
            (Kind::ReceiptAcknowledgement, State::Requesting | State::Replying) => {
                self.extend_timeout(id, timeout(message.get(SERVICE_TIMEOUT) as u8));
                Ok(())
            }
            (Kind::DisconnectRequest, State::Replied | State::Replying | State::Established)
                if self.names_our_qp(id, message) =>
            {
                // The disconnect request proves that our reply arrived, even if the peer's
                // ReadyToUse was lost.
                if state == State::Replying {
                    self.announce_established(id);
                }
                self.end(id, EventKind::Disconnected)
            }
            (Kind::DisconnectRequest | Kind::DisconnectReply, State::Disconnecting) => {
                self.end(id, EventKind::Disconnected)
            }
            _ => Ok(()),
        }
    }

    fn names_our_qp(&self, id: Id, message: &Message) -> bool {
        let number = self.connections.get(&id).map(|connection| connection.qp_number.into());
        number == Some(message.get(DISCONNECT_QP))
    }

    fn announce_established(&mut self, id: Id) {
        let remote = self.connections.get(&id).map(|connection| connection.remote.clone());
        self.events.extend(remote.map(|remote| Event { id, kind: EventKind::Established(remote) }));
    }

    /// Handles an MRA, by which the peer asks for more time. The timeout is extended only once.
    /// Retransmission continues meanwhile, because nothing else would recover a lost rejection.
    fn extend_timeout(&mut self, id: Id, asked: Duration) {
        let more = asked.min(LONGEST_EXTENSION).div_duration_f32(timeout(RESPONSE_TIMEOUT)) as u8;
        if let Some(latest) =
            self.connections.get_mut(&id).and_then(|connection| connection.latest.as_mut())
            && !latest.is_extended
        {
            latest.is_extended = true;
            latest.retransmissions_left = latest.retransmissions_left.max(more);
        }
    }

    fn take_reply(&mut self, id: Id, message: &Message) -> Result<()> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(()) };
        connection.remote_id = message.get(SENDER_ID) as u32;
        connection.send_psn = message.get(reply::PSN) as u32;
        connection.retries.rnr_count = message.get(reply::RNR_RETRY_COUNT) as u8;
        let remote = &mut connection.remote;
        remote.qp_number = message.get(reply::QP) as u32;
        remote.responder_resources = message.get(reply::RESPONDER_RESOURCES) as u8;
        remote.initiator_depth = message.get(reply::INITIATOR_DEPTH) as u8;
        remote.rnr_retry_count = connection.retries.rnr_count;
        remote.flow_control = message.get(reply::FLOW_CONTROL) != 0;
        remote.has_srq = message.get(reply::SRQ) != 0;
        remote.private_data = message.private_data().into();

        connection.state = State::Replied;
        let Some(qp) = &connection.qp else {
            connection.latest = None;
            self.events
                .push_back(Event { id, kind: EventKind::Replied(connection.remote.clone()) });
            return Ok(());
        };
        // The program may have reset or flushed its queue pair meanwhile.
        if connection.start(qp).is_err() {
            let refusal = connection.refusal(Rejection::ByProgram);
            self.end(id, EventKind::Rejected(Rejection::ByProgram, Default::default()))?;
            return self.advance(id, State::Over, refusal);
        }
        self.announce_established(id);
        self.establish(id)
    }
}
