//! The calls that a program makes.

use alloc::boxed::Box;
use core::net::{Ipv4Addr, SocketAddrV4};

use ibv_hermit::cm::Service;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Context, Device, QueuePair, Result};

use crate::own::OwnManager;
use crate::{Event, Id, Parameters, PortSpace};

static LISTEN_HOOK: spin::Once<fn()> = spin::Once::new();

/// Has `hook` called whenever a manager starts to listen, so that a launcher can start the client.
/// Only the first call counts.
pub fn set_listen_hook(hook: fn()) {
    LISTEN_HOOK.call_once(|| hook);
}

/// The connection manager of one port. On Hermit a port can have only one.
pub struct Manager<D: Device> {
    context: Context<D>,
    kind: Kind<D>,
}

enum Kind<D: Device> {
    Own(Box<OwnManager<D>>),
    System(Box<dyn Service<D>>),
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
    /// Opens QP1 of a port, or on Linux librdmacm, for the IPv4 GID with this index.
    pub fn new(context: &Context<D>, port: u8, gid_index: u8) -> Result<Self> {
        let kind = match context.device().connection_service(port, gid_index) {
            Some(service) => Kind::System(service?),
            None => Kind::Own(Box::new(OwnManager::new(context, port, gid_index)?)),
        };
        Ok(Self { context: context.clone(), kind })
    }

    /// The address of this side.
    pub fn local_address(&self) -> Ipv4Addr {
        on_either!(&self.kind, local_address())
    }

    /// Takes requests for a port, while fewer than `backlog` wait for a verdict. Further ones are
    /// dropped, and come again.
    pub fn listen(&mut self, space: PortSpace, port: u16, backlog: u32) -> Result<Id> {
        let id = on_either!(&mut self.kind, listen(space, port, backlog))?;
        LISTEN_HOOK.get().inspect(|hook| hook());
        Ok(id)
    }

    /// Finds the address and the route of a server. This may wait for ARP, for a few seconds.
    pub fn resolve(&mut self, space: PortSpace, server: SocketAddrV4) -> Result<Id> {
        on_either!(&mut self.kind, resolve(space, server))
    }

    /// Asks the server for a connection. The queue pair is in INIT, so receives can be posted
    /// already; on UDP it has [`UDP_QKEY`](crate::UDP_QKEY).
    pub fn connect(
        &mut self,
        id: Id,
        qp: &QueuePair<D>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        on_either!(&mut self.kind, connect(id, qp, parameters))
    }

    /// Grants a request, and takes the queue pair from INIT to RTS.
    pub fn accept(&mut self, id: Id, qp: &QueuePair<D>, parameters: &Parameters<'_>) -> Result<()> {
        on_either!(&mut self.kind, accept(id, qp, parameters))
    }

    /// Turns a request down, with up to 148 bytes of private data, or 136 on UDP.
    pub fn reject(&mut self, id: Id, private_data: &[u8]) -> Result<()> {
        on_either!(&mut self.kind, reject(id, private_data))
    }

    /// Flushes the queue pair and tells the peer, unless that has ended the connection itself.
    /// Returns whether a [`Disconnected`](crate::EventKind::Disconnected) event is yet to come.
    pub fn disconnect(&mut self, id: Id) -> Result<bool> {
        on_either!(&mut self.kind, disconnect(id))
    }

    /// Forgets a listener or a connection, and its events. A peer that still waits is told, once.
    pub fn destroy(&mut self, id: Id) -> Result<()> {
        on_either!(&mut self.kind, destroy(id))
    }

    /// Does the work that is due and takes the oldest event. It waits only if it must resolve the
    /// address of a new requester.
    pub fn poll(&mut self) -> Result<Option<Event>> {
        on_either!(&mut self.kind, poll())
    }

    /// When [`poll`](Self::poll) has work even if nothing arrives.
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
            if event.is_some() || self.context.device().now() >= deadline {
                return Ok(event);
            }
            on_either!(&self.kind, sleep(deadline));
        }
    }
}
