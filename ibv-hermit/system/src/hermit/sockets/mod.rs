//! The TCP and UDP sockets of `std::net` and of the C library.

mod addresses;
mod calls;
mod datagrams;
mod names;
mod options;

use alloc::format;
use alloc::sync::Arc;
use core::fmt::Display;
use core::net::{IpAddr, SocketAddr};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use hermit_abi::errno::{
    EADDRINUSE, EADDRNOTAVAIL, EAGAIN, EBADF, ECONNREFUSED, ECONNRESET, EIO, EMSGSIZE, ENETUNREACH,
    ENOMEM, ENOTCONN, ENOTSOCK, EPIPE, ETIMEDOUT,
};
use hermit_abi::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLRDNORM, POLLWRNORM};
use ibv_hermit::platform::NEVER;
use ibv_hermit_hal::tcp::TcpError;
use ibv_hermit_net::{Host, SocketError, Stack, Stream, close_all_streams};

pub use self::calls::sys_recv;
pub use self::names::{look_up, name_server};
use super::runtime::{Mutex, Wait};
use super::table::{self, Entry};
use super::{Outcome, count, descriptors, service_thread, status};

/// How long an exit waits for datagrams that need a neighbour's address.
const DATAGRAM_LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Fresh,
    Listener,
    Stream(Stream),
    /// UDP, with the peer that it is connected to.
    Datagrams(Option<SocketAddr>),
}

#[derive(Default)]
pub struct Socket {
    role: Role,
    is_ipv6: bool,
    /// `None` unless it is bound to one address.
    address: Option<IpAddr>,
    /// 0 until it is bound.
    port: u16,
    pub nonblocking: bool,
    /// Its descriptors besides the first.
    pub copies: usize,
    reads_ended: bool,
    read_timeout: Option<Duration>,
    write_timeout: Option<Duration>,
}

static EXITING: AtomicBool = AtomicBool::new(false);
static LEASE_END_EXPLAINED: AtomicBool = AtomicBool::new(false);

/// Prints an explanation to stderr, for cases where an `errno` says too little.
fn remark(text: impl Display) {
    descriptors::write_error(format!("ibv-hermit: {text}\n").as_bytes());
}

/// Blocks this thread for ever while another thread exits the program. Returning an error could
/// make it panic, which would stop the machine before the last data is sent.
fn wait_for_exit() -> ! {
    loop {
        // SAFETY: sleeping has no conditions.
        unsafe { hermit_abi::usleep(1_000_000) };
    }
}

fn errno(error: SocketError) -> i32 {
    match error {
        SocketError::WouldBlock => EAGAIN,
        SocketError::PortInUse => EADDRINUSE,
        SocketError::Unreachable => ENETUNREACH,
        SocketError::Refused => ECONNREFUSED,
        SocketError::Reset => ECONNRESET,
        SocketError::TimedOut => ETIMEDOUT,
        SocketError::ShutDown => EPIPE,
        SocketError::OutOfMemory => ENOMEM,
        SocketError::TooLong => EMSGSIZE,
        SocketError::LeaseEnded => {
            if !LEASE_END_EXPLAINED.swap(true, Relaxed) {
                remark(TcpError::LeaseEnded);
            }
            EADDRNOTAVAIL
        }
        _ => EIO,
    }
}

fn with_stack<T>(act: impl FnOnce(&mut Stack) -> Outcome<T>) -> Outcome<T> {
    let mut act = Some(act);
    let mut outcome = None;
    service_thread::host_if_open().ok_or(EBADF)?.with_stack(&mut |stack| {
        if !EXITING.load(Relaxed) {
            outcome = act.take().map(|act| act(stack));
        }
    });
    outcome.unwrap_or_else(|| wait_for_exit())
}

fn with<T>(fd: i32, act: impl FnOnce(&mut Socket, &mut Stack) -> Outcome<T>) -> Outcome<T> {
    match table::get(fd) {
        Some(Entry::Socket(socket)) => with_stack(|stack| act(&mut socket.lock(), stack)),
        Some(_) => Err(ENOTSOCK),
        None => Err(EBADF),
    }
}

fn insert(socket: Socket) -> i32 {
    table::insert(Entry::Socket(Arc::new(Mutex::new(socket))))
}

/// Repeats `attempt` while it fails with `EAGAIN`, and sleeps in between, until the timeout.
fn wait_for<T>(timeout: Option<Duration>, mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let host = service_thread::host_if_open().ok_or(EBADF)?;
    let (wait, deadline) = (Wait::start(), timeout.map_or(NEVER, |timeout| host.after(timeout)));
    loop {
        match attempt() {
            Err(EAGAIN) if host.now() < deadline => wait.check()?,
            outcome => return outcome,
        }
        host.sleep(deadline);
    }
}

/// Repeats `attempt` while it would block, for as long as the socket's settings say.
fn blocking<T>(
    fd: i32,
    timeout: fn(&Socket) -> Option<Duration>,
    mut attempt: impl FnMut(&mut Socket, &mut Stack) -> Outcome<T>,
) -> Outcome<T> {
    let timeout =
        with(fd, |socket, _| Ok(socket.nonblocking.then_some(Duration::ZERO).or(timeout(socket))))?;
    wait_for(timeout, || with(fd, &mut attempt))
}

impl Socket {
    fn stream(&self) -> Outcome<Stream> {
        if let Role::Stream(stream) = self.role { Ok(stream) } else { Err(ENOTCONN) }
    }
}

/// Call it when one of a socket's descriptors has been closed.
pub fn close(socket: &Mutex<Socket>) {
    _ = with_stack(|stack| {
        let mut socket = socket.lock();
        if socket.copies > 0 {
            socket.copies -= 1;
            return Ok(());
        }
        match core::mem::take(&mut socket.role) {
            Role::Listener => stack.close_listener(socket.port),
            Role::Stream(stream) => stack.close_stream(stream),
            Role::Datagrams(_) => stack.close_port(socket.port),
            Role::Fresh => {}
        }
        Ok(())
    });
}

/// Closes every socket at exit. Returns false if written data was lost and no call has reported it.
pub fn close_all(host: &dyn Host) -> bool {
    if EXITING.swap(true, Relaxed) {
        wait_for_exit();
    }
    let is_sending = || {
        let mut is_sending = false;
        host.with_stack(&mut |stack| is_sending = stack.is_sending_datagrams());
        if is_sending { Err(EAGAIN) } else { Ok(()) }
    };
    _ = wait_for(Some(DATAGRAM_LINGER), is_sending);
    let notice = |peer| remark(format_args!("waiting for {peer} to take the last TCP data"));
    close_all_streams(host, notice).inspect_err(|loss| remark(loss)).is_ok()
}

/// `to` is for a UDP socket that is not connected.
pub fn send(fd: i32, bytes: &[u8], to: Option<SocketAddr>) -> Outcome<usize> {
    let attempt = |socket: &mut Socket, stack: &mut Stack| match socket.role {
        Role::Datagrams(peer) => socket.send_datagram(stack, bytes, to.or(peer)),
        _ => stack.write(socket.stream()?, bytes).map_err(errno),
    };
    blocking(fd, |socket| socket.write_timeout, attempt)
}

/// The events that `poll` reports for a socket.
pub fn events(fd: i32, wanted: i16) -> i16 {
    const READ: i16 = POLLIN | POLLRDNORM;
    const WRITE: i16 = POLLOUT | POLLWRNORM;
    let when = |ready, events| if ready { events } else { 0 };
    let found = with(fd, |socket, stack| {
        Ok(match socket.role {
            Role::Fresh => POLLHUP,
            Role::Datagrams(_) => {
                when(socket.next_datagram(stack).is_some(), READ)
                    | when(stack.can_send_datagram(), WRITE)
            }
            Role::Listener => when(stack.can_accept(socket.port), READ),
            Role::Stream(stream) => {
                let blocked = Some(SocketError::WouldBlock);
                when(socket.reads_ended || stack.readable(stream).err() != blocked, READ)
                    | when(stack.writable(stream).err() != blocked, WRITE)
                    | when(![None, blocked].contains(&stack.check(stream).err()), POLLERR | POLLHUP)
            }
        })
    });
    found.map_or(POLLNVAL, |found| found & (wanted | POLLERR | POLLHUP))
}
