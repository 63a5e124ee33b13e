//! Any number of TCP listeners and streams, as the basis of a socket API. No call blocks.

mod closing;
mod listeners;
mod state;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use ibv_hermit::fallible::filled;
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};

pub use self::closing::{LostData, close_all_streams};
use self::listeners::Listener;
use self::state::{CONNECT_TIMEOUT, KEEP_ALIVE, Phase, SILENCE_TIMEOUT, StreamState};
use crate::Stack;

/// The bytes that a stream buffers in each direction.
pub const BUFFER_LEN: usize = 32 << 10;
/// These lie below the ephemeral ports of the handshake connection.
const EPHEMERAL_PORTS: core::ops::Range<u16> = 0x8000..0xc000;

/// Why a call on a listener, a stream or a UDP port failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SocketError {
    /// Try again after the next traffic.
    #[error("the call would block")]
    WouldBlock,
    /// The port has a listener already.
    #[error("the port is in use")]
    PortInUse,
    /// The address is this host's own, not a unicast one, or in a network without a route.
    #[error("no route to that address")]
    Unreachable,
    /// Nothing listens there.
    #[error("connection refused")]
    Refused,
    /// The peer reset the connection.
    #[error("the peer reset the connection")]
    Reset,
    /// The peer does not answer.
    #[error("the peer stopped answering, so the connection was reset")]
    TimedOut,
    /// This side has shut the stream down for writing.
    #[error("the stream is shut down")]
    ShutDown,
    /// There is no room for the buffers.
    #[error("out of memory")]
    OutOfMemory,
    /// The interface no longer has its IPv4 address.
    #[error("the DHCP lease of this side's address has ended")]
    LeaseEnded,
    /// The datagram does not fit the link's MTU.
    #[error("the datagram is too long for one frame")]
    TooLong,
}

/// One connection, until [`Stack::close_stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream(SocketHandle);

#[derive(Default)]
pub struct Streams {
    listeners: BTreeMap<u16, Listener>,
    /// A stream that the program has closed stays here until its connection has ended.
    states: BTreeMap<Stream, StreamState>,
    /// The sockets of closed listeners, which may have a reset to send.
    aborted: Vec<SocketHandle>,
    lost: Option<LostData>,
    last_port: u16,
}

/// Removes a socket that has sent its reset or its last ACK. Returns whether it did.
fn remove_if_done(sockets: &mut SocketSet<'static>, handle: SocketHandle) -> bool {
    let is_done = sockets.get::<Socket>(handle).remote_endpoint().is_none();
    if is_done {
        sockets.remove(handle);
    }
    is_done
}

impl Streams {
    pub fn new(seed: u64) -> Self {
        Self { last_port: seed as u16, ..Self::default() }
    }

    /// Updates the streams from their sockets' states. `cause` is the error for any socket that has
    /// just closed.
    pub fn observe(&mut self, sockets: &mut SocketSet<'static>, cause: SocketError) {
        self.states.retain(|stream, state| {
            state.observe(sockets.get_mut(stream.0), cause);
            if state.is_dropped
                && let Some(loss) = state.unreported_loss.take()
            {
                self.lost.get_or_insert(LostData { streams: 0, ..loss }).streams += 1;
            }
            !(state.is_dropped && remove_if_done(sockets, stream.0))
        });
        self.listeners.values().for_each(|listener| listener.reuse_sockets(sockets));
        self.aborted.retain(|&handle| !remove_if_done(sockets, handle));
    }

    /// Records the window of a received segment, because smoltcp does not expose it.
    pub fn note_window(&mut self, local_port: u16, peer: SocketAddr, window: u16) {
        for state in self.states.values_mut() {
            if state.local.port() == local_port && state.peer == peer {
                state.is_window_closed = window == 0;
            }
        }
    }

    /// Fails the streams that use IPv4.
    pub fn lose_ipv4(&mut self, sockets: &mut SocketSet<'static>) {
        for (stream, _) in self.states.iter().filter(|(_, state)| state.local.is_ipv4()) {
            sockets.get_mut::<Socket>(stream.0).abort();
        }
        self.observe(sockets, SocketError::LeaseEnded);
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
        socket.set_timeout(Some(SILENCE_TIMEOUT));
        Ok(self.sockets.add(socket))
    }

    fn parts(&mut self, stream: Stream) -> (&mut Socket<'static>, &mut StreamState) {
        let state = self.streams.states.get_mut(&stream).expect("the stream is open");
        (self.sockets.get_mut(stream.0), state)
    }

    /// A port that was not used lately.
    pub fn ephemeral_port(&mut self) -> u16 {
        self.streams.last_port = self.streams.last_port.wrapping_add(1);
        EPHEMERAL_PORTS.start + self.streams.last_port % EPHEMERAL_PORTS.len() as u16
    }

    /// Starts to connect from the local `port`, and from `source` or else the default address for
    /// `server`. The attempt fails after 10 s without an answer.
    pub fn dial(
        &mut self,
        server: SocketAddr,
        source: Option<IpAddr>,
        port: u16,
    ) -> Result<Stream, SocketError> {
        let server = SocketAddr::new(server.ip().to_canonical(), server.port());
        let usual_source = self.addresses.source_for(server.ip()).ok_or(SocketError::LeaseEnded)?;
        let local = SocketAddr::new(source.unwrap_or(usual_source), port);
        let is_reachable = self.addresses.is_remote(server.ip())
            && self.addresses.next_hop(server.ip()).is_some()
            && self.addresses.contains(local.ip())
            && local.is_ipv4() == server.is_ipv4();
        if !is_reachable || server.port() == 0 || port == 0 {
            return Err(SocketError::Unreachable);
        }
        let stream = Stream(self.new_socket()?);
        let socket: &mut Socket = self.sockets.get_mut(stream.0);
        socket.set_timeout(Some(CONNECT_TIMEOUT));
        socket.connect(self.interface.context(), server, local).expect("both ends were checked");
        self.streams.states.insert(stream, StreamState::new(Phase::Connecting, local, server));
        self.due = 0;
        Ok(stream)
    }

    /// The address of this end.
    pub fn local_address(&self, stream: Stream) -> SocketAddr {
        self.streams.states[&stream].local
    }

    /// The address of the other end.
    pub fn peer_address(&self, stream: Stream) -> SocketAddr {
        self.streams.states[&stream].peer
    }

    /// Succeeds once the connection is established, and until it fails.
    pub fn check(&mut self, stream: Stream) -> Result<(), SocketError> {
        let (_, state) = self.parts(stream);
        match state.phase {
            Phase::Connecting => Err(SocketError::WouldBlock),
            Phase::Open | Phase::PeerDone => Ok(()),
            Phase::Failed(cause) => {
                state.unreported_loss = None;
                Err(cause)
            }
        }
    }

    /// How many bytes a read would find; 0 at the end of the stream.
    pub fn readable(&mut self, stream: Stream) -> Result<usize, SocketError> {
        let (socket, state) = self.parts(stream);
        match socket.recv_queue() {
            0 if state.phase == Phase::PeerDone => Ok(0),
            0 => self.check(stream).and(Err(SocketError::WouldBlock)),
            waiting => Ok(waiting),
        }
    }

    /// Copies received bytes into `out`. With `consume`, it also removes them from the stream.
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
        let (socket, _) = self.parts(stream);
        if consume { socket.recv_slice(out) } else { socket.peek_slice(out) }
            .or(Err(SocketError::Reset))
    }

    /// Succeeds if a write would take at least a byte.
    pub fn writable(&mut self, stream: Stream) -> Result<(), SocketError> {
        self.check(stream)?;
        let (socket, state) = self.parts(stream);
        if state.is_finished || !socket.may_send() {
            return Err(SocketError::ShutDown);
        }
        socket.can_send().then_some(()).ok_or(SocketError::WouldBlock)
    }

    /// Queues as many bytes as fit.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<usize, SocketError> {
        let writable = self.writable(stream);
        let (socket, state) = self.parts(stream);
        if socket.state() == State::Closed {
            // The error from this call reports the loss to the program.
            state.unreported_loss = None;
        }
        writable?;
        let written = socket.send_slice(bytes).or(Err(SocketError::ShutDown));
        self.due = 0;
        written
    }

    /// Shuts the stream down for writing.
    pub fn finish(&mut self, stream: Stream) {
        self.parts(stream).1.is_finished = true;
        self.due = 0;
    }

    /// Closes the stream. Queued data is still sent.
    pub fn close_stream(&mut self, stream: Stream) {
        self.finish(stream);
        self.parts(stream).1.is_dropped = true;
    }
}
