//! The one TCP connection over which two programs swap their keys.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use ibv_hermit::platform::Cycles;
use ibv_hermit::provider::Either;

/// Why a connection failed or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TcpError {
    /// The address is on another network, and there is no gateway.
    #[error("no route to that address")]
    NoRoute,
    /// The address or port cannot be used.
    #[error("not a usable address")]
    BadAddress,
    /// Nothing listens there.
    #[error("connection refused")]
    Refused,
    /// The peer closed or reset the connection.
    #[error("the peer closed the connection")]
    Closed,
    /// The peer does not answer, not even keep-alive probes.
    #[error("the peer stopped answering")]
    Silent,
    /// The card's port did not come up.
    #[error("the link is down; check the cable and the switch")]
    LinkDown,
    /// The device has no interface to carry the connection.
    #[error("the device was opened without a network")]
    NoInterface,
    /// No DHCP server renewed the lease of this end's IPv4 address, or one took the address back.
    #[error(
        "the DHCP lease of this side's address has ended; check the DHCP server and start again, \
         or give an address with --ip CIDR"
    )]
    LeaseEnded,
}

/// A TCP endpoint with one connection at a time. Only [`wait`](Self::wait) and
/// [`close`](Self::close) block.
pub trait Tcp {
    /// The IPv4 address of this end; unspecified if it has none.
    fn local_address(&self) -> Ipv4Addr;

    /// Makes the next [`listen`](Self::listen) or [`connect`](Self::connect) use this address. It
    /// fails with [`TcpError::BadAddress`] if the address is not one of this machine's.
    fn bind(&self, source: IpAddr) -> Result<(), TcpError>;

    /// Starts to wait for one client, over either version of IP.
    fn listen(&self, port: u16) -> Result<(), TcpError>;

    /// Starts to connect.
    fn connect(&self, server: SocketAddr) -> Result<(), TcpError>;

    /// The other end's address, once the connection is established.
    fn peer(&self) -> Result<Option<IpAddr>, TcpError>;

    /// Queues all of `message`, so that it leaves in one segment. Returns false if there is no
    /// room.
    fn send(&self, message: &[u8]) -> Result<bool, TcpError>;

    /// Reads bytes that have arrived and returns how many. A connection error is reported only
    /// after all received bytes have been read.
    fn receive(&self, out: &mut [u8]) -> Result<usize, TcpError>;

    /// How many bytes [`receive`](Self::receive) would find, with the same errors.
    fn pending(&self) -> Result<usize, TcpError>;

    /// Returns when the connection may have changed, or at the deadline.
    fn wait(&self, deadline: Cycles);

    /// Ends the connection, and waits briefly for queued data to arrive.
    fn close(&self);
}

fn chosen(either: &Either<impl Tcp, impl Tcp>) -> &dyn Tcp {
    match either {
        Either::First(tcp) => tcp,
        Either::Second(tcp) => tcp,
    }
}

impl<A: Tcp, B: Tcp> Tcp for Either<A, B> {
    crate::forward_tcp!(|either| chosen(either));
}

/// Implements every method of [`Tcp`] by forwarding to another value.
#[macro_export]
macro_rules! forward_tcp {
    (|$this:ident| $inner:expr) => {
        $crate::forward_tcp! { |$this| $inner;
            fn local_address() -> core::net::Ipv4Addr;
            fn bind(source: core::net::IpAddr) -> Result<(), $crate::tcp::TcpError>;
            fn listen(port: u16) -> Result<(), $crate::tcp::TcpError>;
            fn connect(server: core::net::SocketAddr) -> Result<(), $crate::tcp::TcpError>;
            fn peer() -> Result<Option<core::net::IpAddr>, $crate::tcp::TcpError>;
            fn send(message: &[u8]) -> Result<bool, $crate::tcp::TcpError>;
            fn receive(out: &mut [u8]) -> Result<usize, $crate::tcp::TcpError>;
            fn pending() -> Result<usize, $crate::tcp::TcpError>;
            fn wait(deadline: u64) -> ();
            fn close() -> ();
        }
    };
    (|$this:ident| $inner:expr; $(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $kind),*) -> $result {
            let $this = self;
            $inner.$name($($argument),*)
        }
    )*};
}
