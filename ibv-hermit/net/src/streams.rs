//! Any number of TCP listeners and streams, on which a socket API can stand. No call blocks.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use ibv_hermit::filled;
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Duration;

use crate::Stack;

const BUFFER_LEN: usize = 32 << 10;
/// Each place in a backlog is a socket with its buffers.
const MAX_BACKLOG: usize = 16;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Probes let a side that only waits notice a peer that has vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Below those of the handshake's connection.
const EPHEMERAL_PORTS: core::ops::Range<u16> = 0x8000..0xc000;

/// Why a call on a listener or a stream failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SocketError {
    /// Try again after the next traffic.
    WouldBlock,
    /// The port has a listener already.
    PortInUse,
    /// The address is this host's own, not a unicast one, or in a network without a route.
    Unreachable,
    /// Nothing listens there.
    Refused,
    /// The peer reset the connection.
    Reset,
    /// The peer does not answer.
    TimedOut,
    /// This side has ended its writing.
    ShutDown,
    /// There is no room for the buffers.
    OutOfMemory,
}

/// One connection, until [`Stack::close_stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream(SocketHandle);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Connecting,
    Open,
    /// The peer has sent all that it will.
    PeerDone,
    Failed(SocketError),
}

#[derive(Default)]
pub struct Streams {
    /// For each port, the sockets that wait for a client or for their `accept`.
    listeners: BTreeMap<u16, Vec<SocketHandle>>,
    open: BTreeMap<Stream, Phase>,
    /// Closed by the program, and still sending.
    lingering: Vec<SocketHandle>,
    last_port: u16,
}

impl Streams {
    pub fn new(seed: u64) -> Self {
        Self { last_port: seed as u16, ..Self::default() }
    }

    /// Follows the sockets' states. `cause` is the reason for any that has just closed.
    pub fn observe(&mut self, sockets: &mut SocketSet<'static>, cause: SocketError) {
        for (stream, phase) in &mut self.open {
            let socket: &mut Socket = sockets.get_mut(stream.0);
            *phase = match (*phase, socket.state()) {
                (Phase::Failed(_), _) | (_, State::SynSent | State::SynReceived) => continue,
                (Phase::Connecting, State::Closed) if cause == SocketError::Reset => {
                    Phase::Failed(SocketError::Refused)
                }
                (Phase::Connecting | Phase::Open, State::Closed) => Phase::Failed(cause),
                (_, State::Established | State::FinWait1 | State::FinWait2) => Phase::Open,
                _ => Phase::PeerDone,
            };
            socket.set_timeout(Some(SILENCE_LIMIT));
        }
        for (&port, waiting) in &self.listeners {
            for &handle in waiting {
                // Refused unless a client has given up on this socket, which then serves again.
                _ = sockets.get_mut::<Socket>(handle).listen(port);
            }
        }
        self.lingering.retain(|&handle| {
            // Until then it has a reset or a last ACK to send.
            let over = sockets.get::<Socket>(handle).remote_endpoint().is_none();
            if over {
                sockets.remove(handle);
            }
            !over
        });
    }
}

impl Stack {
    fn new_socket(&mut self) -> Result<SocketHandle, SocketError> {
        let buffer =
            || filled(BUFFER_LEN, 0).map(SocketBuffer::new).or(Err(SocketError::OutOfMemory));
        let mut socket = Socket::new(buffer()?, buffer()?);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.set_timeout(Some(SILENCE_LIMIT));
        Ok(self.sockets.add(socket))
    }

    fn new_listening_socket(&mut self, port: u16) -> Result<SocketHandle, SocketError> {
        let handle = self.new_socket()?;
        self.socket_of(Stream(handle)).listen(port).expect("it is new, and the port is not 0");
        Ok(handle)
    }

    fn socket_of(&mut self, stream: Stream) -> &mut Socket<'static> {
        self.sockets.get_mut(stream.0)
    }

    /// A port that was not used lately.
    pub fn ephemeral_port(&mut self) -> u16 {
        self.streams.last_port = self.streams.last_port.wrapping_add(1);
        EPHEMERAL_PORTS.start + self.streams.last_port % EPHEMERAL_PORTS.len() as u16
    }

    /// Whether the port has a listener.
    pub fn is_listening(&self, port: u16) -> bool {
        self.streams.listeners.contains_key(&port)
    }

    /// Takes clients on a port. Those beyond the backlog, of at most 16, are refused.
    pub fn open_listener(&mut self, port: u16, backlog: usize) -> Result<(), SocketError> {
        if port == 0 || self.is_listening(port) {
            return Err(SocketError::PortInUse);
        }
        for _ in 0..backlog.clamp(1, MAX_BACKLOG) {
            let handle =
                self.new_listening_socket(port).inspect_err(|_| self.close_listener(port))?;
            self.streams.listeners.entry(port).or_default().push(handle);
        }
        Ok(())
    }

    /// Stops listening, and resets the clients that were not accepted.
    pub fn close_listener(&mut self, port: u16) {
        for handle in self.streams.listeners.remove(&port).unwrap_or_default() {
            self.socket_of(Stream(handle)).abort();
            self.streams.lingering.push(handle);
        }
        self.due = 0;
    }

    fn first_client(&self, port: u16) -> Option<usize> {
        let mut waiting = self.streams.listeners.get(&port)?.iter();
        waiting.position(|&handle| self.sockets.get::<Socket>(handle).may_send())
    }

    /// Whether [`accept`](Self::accept) would find a client.
    pub fn has_client(&self, port: u16) -> bool {
        self.first_client(port).is_some()
    }

    /// Takes a client of a listener.
    pub fn accept(&mut self, port: u16) -> Result<(Stream, SocketAddrV4), SocketError> {
        let place = self.first_client(port).ok_or(SocketError::WouldBlock)?;
        let successor = self.new_listening_socket(port)?;
        let waiting = self.streams.listeners.get_mut(&port).expect("it has a client");
        let stream = Stream(core::mem::replace(&mut waiting[place], successor));
        let socket = self.socket_of(stream);
        let phase = if socket.state() == State::CloseWait { Phase::PeerDone } else { Phase::Open };
        let client = socket.remote_endpoint().expect("it is connected");
        let ip = match client.addr.into() {
            IpAddr::V4(ip) => ip,
            IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
        };
        self.streams.open.insert(stream, phase);
        Ok((stream, SocketAddrV4::new(ip, client.port)))
    }

    /// Starts to connect from a local port. It fails after 10 s without an answer.
    pub fn dial(&mut self, server: SocketAddrV4, port: u16) -> Result<Stream, SocketError> {
        let ip = *server.ip();
        let is_remote = crate::is_unicast(ip) && !ip.is_loopback() && ip != self.ip.address;
        if !is_remote || self.ip.next_hop(ip).is_none() || server.port() == 0 || port == 0 {
            return Err(SocketError::Unreachable);
        }
        let stream = Stream(self.new_socket()?);
        let socket: &mut Socket = self.sockets.get_mut(stream.0);
        socket.set_timeout(Some(CONNECT_LIMIT));
        socket.connect(self.interface.context(), server, port).expect("both ends were checked");
        self.streams.open.insert(stream, Phase::Connecting);
        self.due = 0;
        Ok(stream)
    }

    /// Succeeds once the connection stands, and until it fails.
    pub fn check(&self, stream: Stream) -> Result<(), SocketError> {
        match self.streams.open[&stream] {
            Phase::Connecting => Err(SocketError::WouldBlock),
            Phase::Open | Phase::PeerDone => Ok(()),
            Phase::Failed(cause) => Err(cause),
        }
    }

    /// How many bytes a read would find; 0 at the end of the stream.
    pub fn readable(&mut self, stream: Stream) -> Result<usize, SocketError> {
        match self.socket_of(stream).recv_queue() {
            0 if self.streams.open[&stream] == Phase::PeerDone => Ok(0),
            0 => self.check(stream).and(Err(SocketError::WouldBlock)),
            waiting => Ok(waiting),
        }
    }

    /// Copies bytes that have arrived, and with `consume` takes them.
    pub fn read(
        &mut self,
        stream: Stream,
        out: &mut [u8],
        consume: bool,
    ) -> Result<usize, SocketError> {
        if self.readable(stream)? == 0 {
            return Ok(0);
        }
        self.due = 0;
        let socket = self.socket_of(stream);
        if consume { socket.recv_slice(out) } else { socket.peek_slice(out) }
            .or(Err(SocketError::Reset))
    }

    /// Succeeds if a write would take at least a byte.
    pub fn writable(&mut self, stream: Stream) -> Result<(), SocketError> {
        self.check(stream)?;
        match self.socket_of(stream) {
            socket if socket.can_send() => Ok(()),
            socket if socket.may_send() => Err(SocketError::WouldBlock),
            _ => Err(SocketError::ShutDown),
        }
    }

    /// Queues as many bytes as fit.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<usize, SocketError> {
        self.writable(stream)?;
        self.due = 0;
        self.socket_of(stream).send_slice(bytes).or(Err(SocketError::ShutDown))
    }

    /// Ends this side's writing.
    pub fn finish(&mut self, stream: Stream) {
        self.socket_of(stream).close();
        self.due = 0;
    }

    /// Gives the stream up. What is queued is still sent.
    pub fn close_stream(&mut self, stream: Stream) {
        self.finish(stream);
        self.streams.open.remove(&stream);
        self.streams.lingering.push(stream.0);
    }

    /// Whether the peer of some closed stream has yet to acknowledge its data, or its end.
    pub fn is_lingering(&self) -> bool {
        self.streams.lingering.iter().any(|&handle| {
            let state = self.sockets.get::<Socket>(handle).state();
            matches!(state, State::FinWait1 | State::Closing | State::LastAck)
        })
    }
}
