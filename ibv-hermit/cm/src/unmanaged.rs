//! Calls for a program that chooses its addresses and moves its queue pairs itself, as the C ABI's
//! programs may. Linux's own manager has none of them.

use core::net::{IpAddr, SocketAddr};

use ibv_hermit::{Device, QueuePair, Result, Transition};

use crate::{Id, Manager, Parameters};

/// What a peer must know of a queue pair. The manager neither starts nor flushes such a one.
#[derive(Clone, Copy, Debug)]
pub struct UnmanagedQp {
    /// Its number.
    pub number: u32,
    /// Whether its receives come from a shared queue.
    pub has_srq: bool,
}

impl<D: Device> From<&QueuePair<D>> for UnmanagedQp {
    fn from(qp: &QueuePair<D>) -> Self {
        Self { number: qp.number(), has_srq: qp.has_srq() }
    }
}

impl<D: Device> Manager<D> {
    /// As [`use_all_addresses`](Self::use_all_addresses), for both versions of IP.
    pub fn use_both_ip_versions(&mut self) -> Result<()> {
        self.own().map(|manager| manager.use_addresses(|_| true))
    }

    /// Has a listener take only the requests to this address. An unspecified one stands for all of its
    /// version.
    pub fn restrict(&mut self, listener: Id, address: IpAddr) -> Result<()> {
        self.own().map(|manager| manager.restrict(listener, address))
    }

    /// This side's address in a connection.
    pub fn source_of(&mut self, id: Id) -> Result<SocketAddr> {
        Ok(self.own()?.connection(id)?.local)
    }

    /// As [`connect`](Self::connect). In the TCP port space the answer is
    /// [`Replied`](crate::EventKind::Replied), which [`establish`](Self::establish) confirms.
    pub fn connect_unmanaged(
        &mut self,
        id: Id,
        qp: UnmanagedQp,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        self.own()?.request(id, qp, None, parameters)
    }

    /// As [`accept`](Self::accept).
    pub fn accept_unmanaged(
        &mut self,
        id: Id,
        qp: UnmanagedQp,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        self.reject_if_oversized(id)?;
        self.own()?.reply(id, qp, None, parameters)
    }

    /// The moves to RTR and to RTS, once the peer's request or its reply has come.
    pub fn transitions(&mut self, id: Id) -> Result<[Transition; 2]> {
        self.own()?.connection(id)?.transitions()
    }

    /// Tells the server that the client's queue pair is ready.
    pub fn establish(&mut self, id: Id) -> Result<()> {
        self.own()?.establish(id)
    }
}
