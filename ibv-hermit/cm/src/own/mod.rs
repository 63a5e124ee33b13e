//! Our own connection manager, which runs on QP1. Its methods mirror [`Manager`](crate::Manager)'s.

pub(crate) mod connection;
mod incoming;
mod management_qp;
mod timewait;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use ibv_hermit::grh::Grh;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{
    Context, Device, Error, Gid, LinkLayer, Mtu, Path, QpState, QueuePair, Result, Retries,
};

use crate::message::{DISCONNECT_QP, Kind, Message};
use crate::own::connection::{Connection, Latest, MAX_RETRANSMISSIONS, RESPONSE_TIMEOUT, State};
use crate::own::management_qp::{Handle, ManagementQp};
use crate::own::timewait::{RequestKey, Timewait};
use crate::{Event, EventKind, Id, Parameters, PortSpace, Rejection, Remote, UnmanagedQp};

const EPHEMERAL_PORTS: core::ops::Range<u16> = 32768..61000;

pub(crate) struct Listener {
    pub id: Id,
    /// The free places in the backlog of requests that wait to be accepted or rejected.
    pub room: u32,
    /// `None` stands for every address, and an unspecified one for all of its IP version.
    address: Option<IpAddr>,
}

impl Listener {
    pub fn takes(&self, destination: IpAddr) -> bool {
        let covers = |own: IpAddr| own.is_unspecified() && own.is_ipv4() == destination.is_ipv4();
        self.address.is_none_or(|own| own == destination || covers(own))
    }
}

/// One of the port's GIDs.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    index: u8,
    pub gid: Gid,
}

pub struct OwnManager<D: Device> {
    pub(crate) context: Context<D>,
    pub(crate) qp: ManagementQp<D>,
    port: u8,
    /// The GID that the manager was opened for.
    default_source: Source,
    /// The GIDs on which the manager accepts requests, and from which it connects.
    sources: Vec<Source>,
    pub(crate) active_mtu: Mtu,
    /// Linux refuses a QP number that it has recently seen with the same GUID. A rebooted guest
    /// reuses its QP numbers, so each manager picks a random GUID.
    guid: u64,
    random: fastrand::Rng,
    pub(crate) listeners: BTreeMap<u64, Listener>,
    pub(crate) connections: BTreeMap<Id, Connection<D>>,
    /// Maps a request to its connection, so that duplicates are recognised.
    pub(crate) requests: BTreeMap<RequestKey, Id>,
    pub(crate) timewait: Timewait,
    pub(crate) events: VecDeque<Event>,
    /// No retransmission is due before this time.
    next_timeout: Cycles,
}

pub(crate) fn timeout(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent)
}

impl<D: Device> OwnManager<D> {
    pub fn new(context: &Context<D>, port: u8, gid_index: u8) -> Result<Self> {
        let gid = context.gid(port, gid_index)?;
        let gid = gid.ok_or(Error::Invalid("the port has no GID at the source index"))?;
        let attributes = context.port(port)?;
        if attributes.link_layer == LinkLayer::InfiniBand {
            return Err(Error::Unsupported("rdma_cm on InfiniBand"));
        }
        let source = Source { index: gid_index, gid };
        let seed = context.now() ^ (u128::from_be_bytes(gid.0) as u64) << 32;
        let mut random = fastrand::Rng::with_seed(seed);
        Ok(Self {
            context: context.clone(),
            qp: ManagementQp::new(context, port)?,
            port,
            default_source: source,
            sources: Vec::from([source]),
            active_mtu: attributes.active_mtu,
            guid: random.u64(..),
            random,
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
            requests: BTreeMap::new(),
            timewait: Timewait::default(),
            events: VecDeque::new(),
            next_timeout: NEVER,
        })
    }

    pub fn local_address(&self) -> IpAddr {
        self.default_source.gid.to_ip()
    }

    pub fn use_all_addresses(&mut self) {
        let is_ipv4 = self.local_address().is_ipv4();
        self.use_addresses(|address| address.is_ipv4() == is_ipv4);
    }

    pub fn use_addresses(&mut self, is_wanted: impl Fn(IpAddr) -> bool) {
        let others: Vec<_> = self.gids().filter(|source| is_wanted(source.gid.to_ip())).collect();
        self.sources.extend(others);
    }

    pub fn restrict(&mut self, listener: Id, address: IpAddr) {
        self.listeners
            .values_mut()
            .filter(|it| it.id == listener)
            .for_each(|it| it.address = Some(address));
    }

    fn gids(&self) -> impl Iterator<Item = Source> {
        let table_len = self.context.port(self.port).map_or(0, |port| port.gid_table_len);
        let source = |index| Some(Source { index, gid: self.context.gid(self.port, index).ok()?? });
        (0..table_len).filter_map(source)
    }

    /// Looks `gid` up among the GIDs on which the manager accepts requests.
    pub(crate) fn served(&self, gid: Gid) -> Option<Source> {
        self.sources.iter().copied().find(|source| source.gid == gid)
    }

    /// The path back to a message's sender. The message may have arrived on any GID of the port.
    pub(crate) fn path_back(&self, header: &Grh) -> Option<Path> {
        let any = || self.gids().find(|source| source.gid == header.destination);
        Some(self.path(self.served(header.destination).or_else(any)?, header.source))
    }

    fn new_id(&mut self) -> Id {
        loop {
            let id = Id::new(self.random.u32(1..));
            if !self.connections.contains_key(&id)
                && self.listeners.values().all(|listener| listener.id != id)
            {
                return id;
            }
        }
    }

    fn path(&self, source: Source, peer: Gid) -> Path {
        Path { port: self.port, ..Path::new(peer, source.index) }
    }

    pub(crate) fn new_connection(
        &mut self,
        space: PortSpace,
        local: SocketAddr,
        remote: Remote,
        handle: Handle<D>,
    ) -> Connection<D> {
        Connection {
            id: self.new_id(),
            space,
            state: State::Resolved,
            remote,
            handle,
            transaction: self.random.u64(..),
            remote_id: 0,
            listener: None,
            local,
            qp: None,
            qp_number: 0,
            receive_psn: self.random.u32(..1 << 24),
            send_psn: 0,
            retries: Retries::default(),
            responder_resources: 0,
            initiator_depth: 0,
            latest: None,
        }
    }

    pub fn listen(&mut self, space: PortSpace, port: u16, backlog: u32) -> Result<Id> {
        let service = crate::own::connection::service(space, port);
        let id = self.new_id();
        if port == 0 || self.listeners.contains_key(&service) {
            return Err(Error::Invalid("the port is 0, or has a listener already"));
        }
        self.listeners.insert(service, Listener { id, room: backlog.max(1), address: None });
        Ok(id)
    }

    pub fn resolve(
        &mut self,
        space: PortSpace,
        source_port: u16,
        server: SocketAddr,
    ) -> Result<Id> {
        let peer = Gid::from(server.ip());
        let of_its_version =
            self.sources.iter().filter(|it| it.gid.to_ip().is_ipv4() == peer.to_ip().is_ipv4());
        let source =
            of_its_version.min_by_key(|source| source.gid.is_link_local() != peer.is_link_local());
        let source = source.copied().unwrap_or(self.default_source);
        let path = self.path(source, peer);
        let handle = self.qp.address(&path)?;
        let port = if source_port == 0 { self.random.u16(EPHEMERAL_PORTS) } else { source_port };
        let local = SocketAddr::new(source.gid.to_ip(), port);
        let remote = Remote::new((peer.to_ip(), server.port()).into(), path, self.active_mtu);
        let connection = self.new_connection(space, local, remote, handle);
        Ok(self.connections.entry(connection.id).or_insert(connection).id)
    }

    /// Checks the parameters and the states of the connection and the QP, then stores the read
    /// depths in the connection and returns it.
    fn prepare(
        &mut self,
        id: Id,
        state: State,
        qp: Option<&QueuePair<D>>,
        parameters: &Parameters<'_>,
    ) -> Result<&mut Connection<D>> {
        let most_reads = self.context.attributes().max_outstanding_reads;
        let reads = parameters.responder_resources.max(parameters.initiator_depth);
        Error::check_limit("outstanding read count", reads.into(), most_reads.into())?;
        Error::check_limit(
            "retry count",
            parameters.retries.count.max(parameters.retries.rnr_count).into(),
            7,
        )?;
        Error::check_limit("ACK timeout exponent", parameters.retries.timeout.into(), 31)?;
        let connection = self.in_state(id, state)?;
        if let Some(qp) = qp
            && connection.space == PortSpace::Tcp
            && qp.state() != QpState::Init
        {
            return Err(Error::State { state: qp.state(), action: "be connected" });
        }
        connection.responder_resources = parameters.responder_resources;
        connection.initiator_depth = parameters.initiator_depth;
        Ok(connection)
    }

    pub fn connection(&mut self, id: Id) -> Result<&mut Connection<D>> {
        self.connections.get_mut(&id).ok_or(Error::Invalid("the identifier is no connection"))
    }

    fn in_state(&mut self, id: Id, state: State) -> Result<&mut Connection<D>> {
        let connection =
            self.connections.get_mut(&id).filter(|connection| connection.state == state);
        connection.ok_or(Error::Invalid("the identifier is not in the state for this call"))
    }

    pub fn connect(
        &mut self,
        id: Id,
        qp: &QueuePair<D>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        self.request(id, qp.into(), Some(qp), parameters)
    }

    /// `managed` is the queue pair too, if the manager is to move it.
    pub fn request(
        &mut self,
        id: Id,
        qp: UnmanagedQp,
        managed: Option<&QueuePair<D>>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        let guid = self.guid;
        let mtu = parameters.mtu.unwrap_or(self.active_mtu);
        Error::check_limit("path MTU", mtu.bytes().into(), self.active_mtu.bytes().into())?;
        let connection = self.prepare(id, State::Resolved, managed, parameters)?;
        connection.qp_number = qp.number;
        connection.remote.mtu = mtu;
        connection.remote.path.traffic_class = parameters.type_of_service;
        connection.retries = parameters.retries;
        let request = connection.request(qp, parameters, guid)?;
        match connection.space {
            PortSpace::Tcp => connection.qp = managed.cloned(),
            PortSpace::Udp => managed.map_or(Ok(()), QueuePair::start_datagrams)?,
        }
        self.advance(id, State::Requesting, request)
    }

    pub fn accept(&mut self, id: Id, qp: &QueuePair<D>, parameters: &Parameters<'_>) -> Result<()> {
        self.reply(id, qp.into(), Some(qp), parameters)
    }

    pub fn reply(
        &mut self,
        id: Id,
        qp: UnmanagedQp,
        managed: Option<&QueuePair<D>>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        let guid = self.guid;
        let active_mtu = self.active_mtu;
        let connection = self.prepare(id, State::Asked, managed, parameters)?;
        connection.qp_number = qp.number;
        // Offer no more reads than the client asked for. librdmacm passes the reply's depths to its
        // QP unchecked, and a card refuses a depth above its own limit.
        connection.responder_resources =
            parameters.responder_resources.min(connection.remote.initiator_depth);
        connection.remote.mtu = connection.remote.mtu.min(active_mtu);
        let reply = connection.reply(qp, parameters, guid)?;
        if connection.space == PortSpace::Udp {
            managed.map_or(Ok(()), QueuePair::start_datagrams)?;
            return self.advance(id, State::Over, reply);
        }
        connection.retries.timeout = parameters.retries.timeout;
        managed.map_or(Ok(()), |qp| connection.start(qp))?;
        connection.qp = managed.cloned();
        self.advance(id, State::Replying, reply)
    }

    pub fn establish(&mut self, id: Id) -> Result<()> {
        let confirmation = self.in_state(id, State::Replied)?.message(Kind::ReadyToUse);
        self.advance(id, State::Established, confirmation)
    }

    pub fn reject(&mut self, id: Id, private_data: &[u8]) -> Result<()> {
        self.reject_for(id, Rejection::ByProgram, private_data)
    }

    pub fn reject_for(&mut self, id: Id, why: Rejection, private_data: &[u8]) -> Result<()> {
        // A client that has the reply in hand may reject that.
        let is_replied = self.connection(id)?.state == State::Replied;
        let connection =
            self.in_state(id, if is_replied { State::Replied } else { State::Asked })?;
        let refusal = connection.refusal(why).with_private_data(private_data)?;
        self.advance(id, State::Over, refusal)
    }

    pub fn disconnect(&mut self, id: Id) -> Result<bool> {
        // Drain the receive queue first. Programs disconnect many connections in a row, and the
        // replies would otherwise use up the posted receives.
        self.take_messages()?;
        let connection = self.connection(id)?;
        // Its queue pair stays, so that the reply to a request under way finds it flushed.
        let requesting = connection.qp.clone().filter(|_| connection.state == State::Requesting);
        connection.release_qp()?;
        connection.qp = requesting;
        if !matches!(connection.state, State::Established | State::Replying) {
            return Ok(connection.state == State::Disconnecting);
        }
        let request = connection
            .message(Kind::DisconnectRequest)
            .with(DISCONNECT_QP, connection.remote.qp_number);
        self.advance(id, State::Disconnecting, request).map(|()| true)
    }

    pub fn destroy(&mut self, id: Id) -> Result<()> {
        self.listeners.retain(|_, listener| listener.id != id);
        let unseen = self.events.iter().filter(
            |event| matches!(event.kind, EventKind::ConnectRequest(listener, _) if listener == id),
        );
        unseen
            .map(|event| event.id)
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|request| self.destroy(request))?;
        match self.connections.get(&id).map(|connection| connection.state) {
            Some(State::Asked | State::Replied) => self.reject(id, &[])?,
            Some(_) => drop(self.disconnect(id)?),
            None => {}
        }
        if let Some(connection) =
            self.connections.remove(&id).filter(|connection| connection.listener.is_some())
        {
            let key = (connection.remote.address.ip(), connection.remote_id);
            self.requests.remove(&key);
            self.timewait.insert(key, connection.final_answer(), self.context.device());
        }
        self.events.retain(|event| event.id != id);
        Ok(())
    }

    /// Sets a connection's state. Leaving `Asked` frees its place in the listener's backlog.
    pub(crate) fn set_state(&mut self, id: Id, state: State) -> Option<&mut Connection<D>> {
        let connection = self.connections.get_mut(&id)?;
        if core::mem::replace(&mut connection.state, state) == State::Asked {
            let listener = self
                .listeners
                .values_mut()
                .find(|listener| Some(listener.id) == connection.listener);
            listener.into_iter().for_each(|listener| listener.room += 1);
        }
        connection.latest = None;
        Some(connection)
    }

    /// Enters a state and sends a message, which is retransmitted if that state awaits an answer.
    pub(crate) fn advance(&mut self, id: Id, state: State, message: Message) -> Result<()> {
        let awaits_answer =
            matches!(state, State::Requesting | State::Replying | State::Disconnecting);
        let deadline =
            if awaits_answer { self.context.after(timeout(RESPONSE_TIMEOUT)) } else { NEVER };
        self.next_timeout = self.next_timeout.min(deadline);
        let Some(connection) = self.set_state(id, state) else { return Ok(()) };
        connection.latest = Some(Latest {
            message,
            deadline,
            retransmissions_left: MAX_RETRANSMISSIONS,
            is_extended: false,
        });
        self.repeat(id)
    }

    pub(crate) fn repeat(&mut self, id: Id) -> Result<()> {
        match self.connections.get(&id) {
            Some(Connection { handle, latest: Some(latest), .. }) => {
                self.qp.send(handle, &latest.message)
            }
            _ => Ok(()),
        }
    }

    /// Ends a connection with an event.
    pub(crate) fn end(&mut self, id: Id, kind: EventKind) -> Result<()> {
        let failed = kind != EventKind::Disconnected;
        self.events.push_back(Event { id, kind });
        self.set_state(id, State::Over).filter(|_| failed).map_or(Ok(()), Connection::release_qp)
    }

    fn handle_timeouts(&mut self, now: Cycles) -> Result<()> {
        let next = now + self.context.device().cycles(timeout(RESPONSE_TIMEOUT));
        let mut given_up = Vec::new();
        self.next_timeout = NEVER;
        for Connection { id, state, handle, latest, .. } in self.connections.values_mut() {
            let Some(latest) = latest else { continue };
            if latest.deadline <= now && latest.retransmissions_left == 0 {
                given_up.push((
                    *id,
                    if *state == State::Disconnecting {
                        EventKind::Disconnected
                    } else {
                        EventKind::Unreachable
                    },
                ));
                continue;
            }
            if latest.deadline <= now {
                latest.deadline = next;
                latest.retransmissions_left -= 1;
                self.qp.send(handle, &latest.message)?;
            }
            self.next_timeout = self.next_timeout.min(latest.deadline);
        }
        given_up.into_iter().try_for_each(|(id, kind)| self.end(id, kind))
    }

    pub fn poll(&mut self) -> Result<Option<Event>> {
        if self.events.is_empty() {
            self.take_messages()?;
            let now = self.context.now();
            if now >= self.next_timeout {
                self.handle_timeouts(now)?;
            }
        }
        Ok(self.events.pop_front())
    }

    pub fn next_timeout(&self) -> Cycles {
        self.next_timeout
    }

    pub fn sleep(&self, deadline: Cycles) {
        self.context.idle(deadline.min(self.next_timeout));
    }
}
