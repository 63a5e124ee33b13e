//! The stack's handshake connections, of which one is current. Its methods behave like those of
//! `ibv_hermit_hal::tcp::Tcp`.

use alloc::vec;
use core::net::{IpAddr, SocketAddr};

use ibv_hermit_hal::tcp::TcpError;
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Duration;
use smoltcp::wire::IpListenEndpoint;

use crate::Stack;

const BUFFER_LEN: usize = 4096;
/// Keep-alive probes let a side that is only waiting notice that its peer has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(6);
const EPHEMERAL_PORTS: u16 = 0xc000;

#[derive(Clone, Copy)]
enum Phase {
    Listening(IpListenEndpoint),
    Connecting,
    Established(IpAddr),
    Ended(TcpError),
}

pub struct Connection {
    handle: SocketHandle,
    phase: Phase,
    /// The address that `bind` chose for the next connection.
    source: Option<IpAddr>,
    last_port: u16,
}

impl Connection {
    pub fn new(sockets: &mut SocketSet<'static>, seed: u64) -> Self {
        let buffer = || SocketBuffer::new(vec![0; BUFFER_LEN]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.set_timeout(Some(SILENCE_TIMEOUT));
        Self {
            handle: sockets.add(socket),
            phase: Phase::Ended(TcpError::Closed),
            source: None,
            last_port: seed as u16,
        }
    }

    /// Updates the phase from the socket's state. `cause` is the error if the socket has just
    /// closed.
    pub fn observe(&mut self, sockets: &mut SocketSet<'static>, cause: TcpError) {
        let socket: &mut Socket = sockets.get_mut(self.handle);
        self.phase = match (self.phase, socket.state(), socket.remote_endpoint()) {
            (Phase::Ended(_), ..) => return,
            // A client abandoned its handshake, so listen again for the next one.
            (Phase::Listening(local), State::Closed, _) if socket.listen(local).is_ok() => return,
            (Phase::Connecting, State::Closed, _) if cause == TcpError::Closed => {
                Phase::Ended(TcpError::Refused)
            }
            (_, State::Closed, _) => Phase::Ended(cause),
            (_, State::Established | State::CloseWait, Some(remote)) => {
                Phase::Established(remote.addr.into())
            }
            _ => return,
        };
    }

    /// Aborts the connection if it uses IPv4, or the listener if it accepts IPv4 clients.
    pub fn lose_ipv4(&mut self, sockets: &mut SocketSet<'static>) {
        let socket: &mut Socket = sockets.get_mut(self.handle);
        let local = match self.phase {
            Phase::Ended(_) => return,
            Phase::Listening(local) => local.addr,
            _ => socket.local_endpoint().map(|local| local.addr),
        };
        if local.is_none_or(|local| IpAddr::from(local).is_ipv4()) {
            socket.abort();
            self.phase = Phase::Ended(TcpError::LeaseEnded);
        }
    }
}

impl Stack {
    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.connections[self.current].handle)
    }

    /// Has the calls below act on the connection of this index, for a server with several clients.
    pub fn select_connection(&mut self, index: usize) {
        while self.connections.len() <= index {
            self.connections.push(Connection::new(&mut self.sockets, 0));
        }
        self.current = index;
    }

    /// Chooses the local address of the next connection.
    pub fn bind(&mut self, source: IpAddr) -> Result<(), TcpError> {
        let source = source.to_canonical();
        if !self.addresses.contains(source) {
            return Err(TcpError::BadAddress);
        }
        self.connections[self.current].source = Some(source);
        Ok(())
    }

    /// Starts to wait for one client.
    pub fn listen(&mut self, port: u16) -> Result<(), TcpError> {
        let source = self.connections[self.current].source.take();
        if self.addresses.ipv4().is_none() && source.is_none_or(|source| source.is_ipv4()) {
            return Err(TcpError::LeaseEnded);
        }
        let local = IpListenEndpoint { addr: source.map(Into::into), port };
        self.socket().abort();
        self.socket().listen(local).map_err(|_| TcpError::BadAddress)?;
        self.connections[self.current].phase = Phase::Listening(local);
        self.announce();
        Ok(())
    }

    /// Starts to connect.
    pub fn connect(&mut self, server: SocketAddr) -> Result<(), TcpError> {
        let ip = server.ip().to_canonical();
        let usual_source = self.addresses.source_for(ip).ok_or(TcpError::LeaseEnded)?;
        let source = self.connections[self.current].source.take().unwrap_or(usual_source);
        if !self.addresses.is_remote(ip) || source.is_ipv4() != ip.is_ipv4() {
            return Err(TcpError::BadAddress);
        }
        self.addresses.next_hop(ip).ok_or(TcpError::NoRoute)?;
        self.connections[self.current].last_port =
            self.connections[self.current].last_port.wrapping_add(1) | EPHEMERAL_PORTS;
        let local = SocketAddr::new(source, self.connections[self.current].last_port);
        let socket: &mut Socket = self.sockets.get_mut(self.connections[self.current].handle);
        socket.abort();
        socket
            .connect(self.interface.context(), SocketAddr::new(ip, server.port()), local)
            .map_err(|_| TcpError::BadAddress)?;
        self.connections[self.current].phase = Phase::Connecting;
        self.due = 0;
        Ok(())
    }

    /// The other end's address, once the connection is established.
    pub fn peer(&self) -> Result<Option<IpAddr>, TcpError> {
        match self.connections[self.current].phase {
            Phase::Listening(_) | Phase::Connecting => Ok(None),
            Phase::Established(peer) => Ok(Some(peer)),
            Phase::Ended(cause) => Err(cause),
        }
    }

    /// Queues all of `message`, or returns false for lack of room.
    pub fn send(&mut self, message: &[u8]) -> Result<bool, TcpError> {
        self.peer()?;
        self.due = 0;
        let socket = self.socket();
        if socket.send_capacity() - socket.send_queue() < message.len() {
            return Ok(false);
        }
        socket.send_slice(message).map(|_| true).map_err(|_| TcpError::Closed)
    }

    /// How many bytes are ready to read. A connection error is reported only once there are none.
    pub fn pending(&mut self) -> Result<usize, TcpError> {
        match self.socket().recv_queue() {
            0 if self.peer()?.is_some() && !self.socket().may_recv() => Err(TcpError::Closed),
            waiting => Ok(waiting),
        }
    }

    /// Takes bytes that have arrived and returns how many.
    pub fn receive(&mut self, out: &mut [u8]) -> Result<usize, TcpError> {
        if self.pending()? == 0 {
            return Ok(0);
        }
        self.due = 0;
        self.socket().recv_slice(out).map_err(|_| TcpError::Closed)
    }

    /// Starts to end the connection.
    pub fn close(&mut self) {
        self.socket().close();
        self.connections[self.current].phase = Phase::Ended(TcpError::Closed);
        self.due = 0;
    }

    /// Whether the peer has yet to acknowledge some data, or the end of the connection.
    pub fn is_closing(&mut self) -> bool {
        matches!(self.socket().state(), State::FinWait1 | State::Closing | State::LastAck)
    }
}
