//! The calls that a program makes.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::net::{IpAddr, SocketAddr};

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::provider::ConnectionService;
use ibv_hermit::{Context, Device, Error, Mtu, QueuePair, Result};

use crate::own::OwnManager;
use crate::{Event, EventKind, Id, Parameters, PortSpace, Rejection};

/// The prefix of the private data when a request is rejected for its MTU. The code of the port's
/// MTU follows. Private data is used because Linux lets a program neither choose the reject reason
/// nor read InfiniBand's own field for the MTU.
const MTU_TAG: &[u8] = b"path MTU at most ";

static LISTEN_HOOK: spin::Once<fn()> = spin::Once::new();

/// Sets a callback that runs whenever a manager starts to listen, so that a launcher can start the
/// client. Only the first call has an effect.
pub fn set_listen_hook(hook: fn()) {
    LISTEN_HOOK.call_once(|| hook);
}

/// The connection manager of one port. On Hermit a port can have only one.
pub struct Manager<D: Device> {
    context: Context<D>,
    kind: Kind<D>,
    mtu: Mtu,
    /// The connection requests whose path MTU exceeds `mtu`, with the MTU that each asked for.
    oversized: BTreeMap<Id, Mtu>,
}

impl<D: Device> core::fmt::Debug for Manager<D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Manager").field("address", &self.local_address()).finish_non_exhaustive()
    }
}

enum Kind<D: Device> {
    Own(Box<OwnManager<D>>),
    System(Box<dyn ConnectionService<D>>),
}

macro_rules! on_either {
    ($kind:expr, $($call:tt)*) => {
        match $kind {
            Kind::Own(manager) => manager.$($call)*,
            Kind::System(manager) => manager.$($call)*,
        }
    };
}

impl<D: Device> Manager<D> {
    /// Opens QP1 of a port, or on Linux librdmacm, for the GID with this index. That is the
    /// address on which it listens and from which it connects, over IPv4 or IPv6.
    pub fn new(context: &Context<D>, port: u8, gid_index: u8) -> Result<Self> {
        let kind = match context.device().connection_service(port, gid_index) {
            Some(service) => Kind::System(service?),
            None => Kind::Own(Box::new(OwnManager::new(context, port, gid_index)?)),
        };
        let mtu = context.port(port)?.active_mtu;
        Ok(Self { context: context.clone(), kind, mtu, oversized: BTreeMap::new() })
    }

    /// The manager on QP1, for the calls that librdmacm's does not offer.
    pub(crate) fn own(&mut self) -> Result<&mut OwnManager<D>> {
        match &mut self.kind {
            Kind::Own(manager) => Ok(manager),
            Kind::System(_) => Err(Error::Unsupported("this call on Linux's rdma_cm")),
        }
    }

    /// Makes the manager listen on all of the port's addresses of its IP version. It then picks the
    /// source address of each connection by the route to the server.
    pub fn use_all_addresses(&mut self) {
        on_either!(&mut self.kind, use_all_addresses());
    }

    /// The IP address of the GID that the manager was opened for.
    pub fn local_address(&self) -> IpAddr {
        on_either!(&self.kind, local_address())
    }

    /// The largest path MTU that the port carries.
    pub fn mtu(&self) -> Mtu {
        self.mtu
    }

    /// Listens on a port. While `backlog` requests wait to be accepted or rejected, further
    /// requests are dropped, and their clients retransmit them.
    pub fn listen(&mut self, space: PortSpace, port: u16, backlog: u32) -> Result<Id> {
        let id = on_either!(&mut self.kind, listen(space, port, backlog))?;
        LISTEN_HOOK.get().inspect(|hook| hook());
        Ok(id)
    }

    /// Finds the address and the route of a server. This may wait for ARP or neighbour discovery,
    /// for a few seconds.
    pub fn resolve(&mut self, space: PortSpace, server: impl Into<SocketAddr>) -> Result<Id> {
        self.resolve_from(space, 0, server)
    }

    /// As [`resolve`](Self::resolve), with the port that the server will see; 0 for any.
    pub fn resolve_from(
        &mut self,
        space: PortSpace,
        source_port: u16,
        server: impl Into<SocketAddr>,
    ) -> Result<Id> {
        on_either!(&mut self.kind, resolve(space, source_port, server.into()))
    }

    /// Sends a connection request to the server. The QP must be in INIT, so receives can be posted
    /// beforehand. In the UDP port space its Q_Key must be [`UDP_QKEY`](crate::UDP_QKEY).
    pub fn connect(
        &mut self,
        id: Id,
        qp: &QueuePair<D>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        on_either!(&mut self.kind, connect(id, qp, parameters))
    }

    /// Accepts a request, and moves the QP from INIT to RTS. A request for a larger path MTU than
    /// [the port's](Self::mtu) is rejected instead, and the error gives both MTUs.
    pub fn accept(&mut self, id: Id, qp: &QueuePair<D>, parameters: &Parameters<'_>) -> Result<()> {
        self.reject_if_oversized(id)?;
        self.accept_any_mtu(id, qp, parameters)
    }

    pub(crate) fn reject_if_oversized(&mut self, id: Id) -> Result<()> {
        let Some(asked) = self.oversized.get(&id).copied() else { return Ok(()) };
        let private_data = [MTU_TAG, &[self.mtu.code()]].concat();
        match &mut self.kind {
            Kind::Own(manager) => {
                manager.reject_for(id, Rejection::Mtu(self.mtu), &private_data)?
            }
            Kind::System(manager) => manager.reject(id, &private_data)?,
        }
        Error::check_limit("path MTU", asked.bytes().into(), self.mtu.bytes().into())
    }

    /// Like [`accept`](Self::accept), but lowers a larger path MTU to the port's. The reply cannot
    /// tell the client of this, so neither side may send or read a message longer than the port's
    /// MTU.
    pub fn accept_any_mtu(
        &mut self,
        id: Id,
        qp: &QueuePair<D>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        on_either!(&mut self.kind, accept(id, qp, parameters))
    }

    /// Rejects a request, with up to 148 bytes of private data, or 136 in the UDP port space.
    pub fn reject(&mut self, id: Id, private_data: &[u8]) -> Result<()> {
        on_either!(&mut self.kind, reject(id, private_data))
    }

    /// Flushes the QP and sends a disconnect request, unless the peer has disconnected already.
    /// Returns whether a [`Disconnected`](crate::EventKind::Disconnected) event is yet to come.
    pub fn disconnect(&mut self, id: Id) -> Result<bool> {
        on_either!(&mut self.kind, disconnect(id))
    }

    /// Destroys a listener or a connection, and discards its events. A peer that still waits gets
    /// one message, which is not retransmitted.
    pub fn destroy(&mut self, id: Id) -> Result<()> {
        self.oversized.remove(&id);
        on_either!(&mut self.kind, destroy(id))
    }

    /// Handles received messages and expired timers, and returns the oldest event. Blocks only to
    /// resolve the address of a new client.
    pub fn poll(&mut self) -> Result<Option<Event>> {
        let Some(mut event) = on_either!(&mut self.kind, poll())? else { return Ok(None) };
        match &mut event.kind {
            EventKind::ConnectRequest(_, remote) if remote.mtu > self.mtu => {
                self.oversized.insert(event.id, remote.mtu);
            }
            EventKind::Rejected(why, private_data) => {
                let code = private_data.strip_prefix(MTU_TAG).and_then(<[u8]>::first);
                *why = code.copied().and_then(Mtu::from_code).map_or(*why, Rejection::Mtu);
            }
            _ => {}
        }
        Ok(Some(event))
    }

    /// The time at which [`poll`](Self::poll) must next be called even if no message arrives.
    pub fn next_timeout(&self) -> Cycles {
        match &self.kind {
            Kind::Own(manager) => manager.next_timeout(),
            Kind::System(_) => NEVER,
        }
    }

    /// The next event, or `None` at the deadline.
    pub fn wait(&mut self, deadline: Cycles) -> Result<Option<Event>> {
        loop {
            let event = self.poll()?;
            if event.is_some() || self.context.now() >= deadline {
                return Ok(event);
            }
            on_either!(&self.kind, sleep(deadline));
        }
    }
}
