//! The device's IP interface, and TCP through it. TCP calls also handle the card's events.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use ibv_hermit::platform::Cycles;
use ibv_hermit::{Gid, Mac, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_hal::tcp::{Tcp, TcpError};
use ibv_hermit_net::{Host, Interface, PlainPort, Stack};

use crate::{Bus, Mlx5};

/// An IP interface on any kind of NIC. It is off the data path, so dynamic dispatch is fine.
pub trait Network: Tcp + Host + Send + Sync {
    fn first_hop(&self, remote: Gid) -> Result<Mac>;

    fn has_lost_ipv4(&self) -> bool;
}

impl<N: Nic + Send, P: Platform + Send + Sync> Network for Interface<PlainPort<N>, P> {
    fn first_hop(&self, remote: Gid) -> Result<Mac> {
        Interface::first_hop(self, remote)
    }

    fn has_lost_ipv4(&self) -> bool {
        Interface::has_lost_ipv4(self)
    }
}

/// A placeholder for when there is no NIC for IP. It drops every frame.
pub struct NoCard(pub [u8; 1518]);

impl FrameSink for NoCard {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.0)
    }

    fn commit(&mut self, _len: usize) {}
}

impl Nic for NoCard {
    fn mac(&self) -> Mac {
        Mac([2, 0, 0, 0, 0, 0])
    }

    fn mtu(&self) -> u16 {
        1500
    }

    fn link_up(&self) -> bool {
        false
    }

    fn receive<R>(&mut self, _consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        None
    }

    fn flush(&mut self) {}

    fn drained(&mut self) -> bool {
        true
    }

    fn arm(&mut self, _for_room: bool) -> bool {
        true
    }

    fn shut_down(&mut self) {}
}

impl<B: Bus> Mlx5<B> {
    /// Returns the IP interface, or an error if there is none or the card has failed. A program
    /// that is waiting for its peer thus notices a failed card.
    fn tcp(&self) -> Result<&dyn Network, TcpError> {
        self.serve();
        self.follow_lease();
        match (self.has_network, self.hca.base.is_working()) {
            (false, _) => Err(TcpError::NoInterface),
            (_, false) => Err(TcpError::Silent),
            _ => Ok(&*self.network),
        }
    }

    /// As [`tcp`](Self::tcp), once an Ethernet port has its link.
    fn linked_tcp(&self) -> Result<&dyn Network, TcpError> {
        if self.hca.capabilities.is_ethernet() {
            self.await_link().map_err(|_| TcpError::LinkDown)?;
        }
        self.tcp()
    }

    /// The card must not answer for an address whose DHCP lease has ended.
    fn follow_lease(&self) {
        if self.network.has_lost_ipv4() {
            self.hca.try_remove_ipv4_gid();
        }
    }
}

/// [`listen`](Tcp::listen) and [`connect`](Tcp::connect) first wait for the card's own link, if that is not up yet.
impl<B: Bus> Tcp for Mlx5<B> {
    fn local_address(&self) -> Ipv4Addr {
        self.network.local_address()
    }

    fn bind(&self, source: IpAddr) -> Result<(), TcpError> {
        self.tcp()?.bind(source)
    }

    fn listen(&self, port: u16) -> Result<(), TcpError> {
        self.linked_tcp()?.listen(port)
    }

    fn connect(&self, server: SocketAddr) -> Result<(), TcpError> {
        self.linked_tcp()?.connect(server)
    }

    fn peer(&self) -> Result<Option<IpAddr>, TcpError> {
        self.tcp()?.peer()
    }

    fn send(&self, message: &[u8]) -> Result<bool, TcpError> {
        self.tcp()?.send(message)
    }

    fn receive(&self, out: &mut [u8]) -> Result<usize, TcpError> {
        self.tcp()?.receive(out)
    }

    fn pending(&self) -> Result<usize, TcpError> {
        self.tcp()?.pending()
    }

    fn wait(&self, deadline: Cycles) {
        let due = self.hca.serve_and_arm();
        if self.hca.base.is_working() {
            self.network.wait(deadline.min(due));
        }
    }

    fn close(&self) {
        if self.hca.base.is_working() {
            self.network.close();
        }
    }
}

impl<B: Bus> Host for Mlx5<B> {
    fn with_stack(&self, act: &mut dyn FnMut(&mut Stack)) {
        self.network.with_stack(act);
    }

    fn track_threads(&self, current: fn() -> usize) {
        self.network.track_threads(current);
    }

    fn sleep(&self, deadline: Cycles) {
        self.network.sleep(deadline.min(self.hca.serve_and_arm()));
    }

    fn service(&self) -> Cycles {
        let due = self.network.service();
        self.follow_lease();
        due.min(self.hca.serve_and_arm())
    }

    fn drain(&self) {
        self.network.drain();
    }

    fn shut_down(&self) {
        self.network.shut_down();
        self.hca.firmware().shut_down();
    }
}
