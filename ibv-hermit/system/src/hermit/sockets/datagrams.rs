//! What a UDP socket does with its port.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::SocketAddr;

use hermit_abi::errno::EDESTADDRREQ;
use ibv_hermit_net::Stack;

use super::{Outcome, Role, Socket, errno};

type Unread = VecDeque<(SocketAddr, Vec<u8>)>;

impl Socket {
    /// Gives the socket a port, unless it has one.
    pub(super) fn open_port(&mut self, stack: &mut Stack) -> Outcome<u16> {
        if self.port == 0 {
            self.port = stack.open_port(None, 0).map_err(errno)?;
        }
        Ok(self.port)
    }

    pub(super) fn send_datagram(
        &mut self,
        stack: &mut Stack,
        bytes: &[u8],
        to: Option<SocketAddr>,
    ) -> Outcome<usize> {
        let (to, port) = (to.ok_or(EDESTADDRREQ)?, self.open_port(stack)?);
        stack.send_datagram(port, to, bytes).map(|()| bytes.len()).map_err(errno)
    }

    /// The unread datagrams, if there is one for this socket. It is then the first.
    pub(super) fn next_datagram<'a>(&self, stack: &'a mut Stack) -> Option<&'a mut Unread> {
        let (Role::Datagrams(peer), 1..) = (self.role, self.port) else { return None };
        let peer = peer.map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        let is_foreign = |sender: SocketAddr| {
            peer.is_some_and(|peer| peer != sender) || sender.is_ipv6() && !self.is_ipv6
        };
        let unread = stack.unread_datagrams(self.port);
        while unread.pop_front_if(|(sender, _)| is_foreign(*sender)).is_some() {}
        (!unread.is_empty()).then_some(unread)
    }
}
