//! The TCP connection over which the two sides exchange keys and findings. Every wait on it has a
//! timeout, except a server's wait for its client.

use alloc::format;
use alloc::string::String;
use core::net::IpAddr;
use core::time::Duration;

use hermit_perftest_common::connect;
use ibv_hermit::Device;
use ibv_hermit::platform::{Clock, Cycles, NEVER};
use ibv_hermit_hal::tcp::{Tcp, TcpError};
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::connection::TIMEOUT;
use crate::failure::{Failure, Result};
use crate::report::Report;

/// The most bytes sent at once, which fit in any send buffer.
const PIECE: usize = 1024;
const LINGER: Duration = Duration::from_secs(2);

/// The first message, the same in every version. It is as long as perftest's first message, so that
/// a perftest peer answers it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    /// The start of the tool's name.
    magic: [u8; 8],
    version: U16,
    reserved: [u8; 6],
}

pub struct Control<'a> {
    program: &'static str,
    clock: &'a dyn Clock,
    tcp: &'a dyn Tcp,
    pub is_client: bool,
    pub peer: IpAddr,
}

impl<'a> Control<'a> {
    pub fn open<D: Device>(port: u16, report: &Report<'a, D>) -> Result<Self> {
        let tcp = report.environment.tcp;
        let server = report.common.server;
        let explain = |error: TcpError| match server {
            None => format!("the connection on port {port} failed: {error}"),
            Some(server) => {
                let fix = match error {
                    TcpError::Refused => "start the server first, with the same -p",
                    TcpError::NoRoute => "give --gateway, or an --ip in the server's network",
                    _ => "check both addresses, the link, and that no firewall drops the port",
                };
                format!("cannot connect to {server} port {port}: {error}; {fix}")
            }
        };
        let accept = || {
            tcp.listen(port)?;
            report.listening();
            loop {
                match tcp.peer()? {
                    Some(peer) => return Ok(peer),
                    None => tcp.wait(NEVER),
                }
            }
        };
        let peer = match server {
            Some(server) => {
                connect(report.environment, None, (server, port).into(), |until| tcp.wait(until))
            }
            None => accept(),
        };
        let (program, clock) = (report.common.program, report.context().device());
        Ok(Self { program, clock, tcp, is_client: server.is_some(), peer: peer.map_err(explain)? })
    }

    fn lost(&self, step: &str, error: TcpError) -> Failure {
        let Self { peer, program, .. } = self;
        Failure::Plain(match error {
            TcpError::Silent => {
                format!(
                    "the peer {peer} stopped answering during {step}; it or the link to it is gone"
                )
            }
            _ => format!(
                "the peer {peer} closed the connection during {step}; see its output, and check that it is {program}"
            ),
        })
    }

    fn wait(&self, step: &str, deadline: Cycles) -> Result<()> {
        if self.clock.now() >= deadline {
            let Self { peer, program, .. } = self;
            let seconds = TIMEOUT.as_secs();
            return Err(format!(
                "the peer {peer} has done nothing for {seconds} s during {step}; check that it is {program}"
            )
            .into());
        }
        self.tcp.wait(deadline);
        Ok(())
    }

    pub fn write(&self, step: &str, message: &[u8]) -> Result<()> {
        for piece in message.chunks(PIECE) {
            let deadline = self.clock.after(TIMEOUT);
            while !self.tcp.send(piece).map_err(|error| self.lost(step, error))? {
                self.wait(step, deadline)?;
            }
        }
        Ok(())
    }

    pub fn read(&self, step: &str, message: &mut [u8]) -> Result<()> {
        for piece in message.chunks_mut(PIECE) {
            let deadline = self.clock.after(TIMEOUT);
            let mut filled = 0;
            while filled < piece.len() {
                match self
                    .tcp
                    .receive(&mut piece[filled..])
                    .map_err(|error| self.lost(step, error))?
                {
                    0 => self.wait(step, deadline)?,
                    count => filled += count,
                }
            }
        }
        Ok(())
    }

    /// The client speaks first, so that long messages never wait for each other.
    pub fn exchange(&self, step: &str, ours: &[u8], theirs: &mut [u8]) -> Result<()> {
        if self.is_client {
            self.write(step, ours).and_then(|()| self.read(step, theirs))
        } else {
            self.read(step, theirs).and_then(|()| self.write(step, ours))
        }
    }

    /// Sends a message, and returns the peer's of the same kind.
    pub fn swap<T: FromBytes + IntoBytes + Immutable>(&self, step: &str, ours: T) -> Result<T> {
        let mut theirs = T::new_zeroed();
        self.exchange(step, ours.as_bytes(), theirs.as_mut_bytes()).map(|()| theirs)
    }

    /// Checks that the peer is the same tool, with this version of its protocol.
    pub fn greet(&self, version: u16) -> Result<()> {
        let Self { peer, program, .. } = self;
        let magic = *program.as_bytes().first_chunk().expect("the name is long enough");
        let ours = Greeting { magic, version: version.into(), reserved: [0; 6] };
        let theirs = self.swap("the greeting", ours)?;
        let problem = match theirs.version.get() {
            _ if theirs.magic != magic => {
                format!("is not {program}; give both ends the same program")
            }
            other if other != version => format!(
                "speaks version {other} of {program}'s protocol, and this side {version}; give both ends the same release"
            ),
            _ => return Ok(()),
        };
        Err(format!("the peer {peer} {problem}").into())
    }

    /// Fails unless both ends were given the same flags.
    pub fn check_flags(&self, ours: &str, theirs: &str) -> Result<()> {
        let peer = self.peer;
        let message = || {
            format!(
                "the peer {peer} has {theirs}, and this side {ours}; give both ends the same flags"
            )
        };
        if ours == theirs { Ok(()) } else { Err(message().into()) }
    }

    /// Whether the peer has sent something that was not read yet.
    pub fn has_news(&self, step: impl FnOnce() -> String) -> Result<bool> {
        self.tcp.pending().map(|bytes| bytes > 0).map_err(|error| self.lost(&step(), error))
    }

    /// Keeps the device answering until the peer has closed, or for a moment.
    pub fn linger(&self) {
        let deadline = self.clock.after(LINGER);
        while self.tcp.receive(&mut [0; 64]).is_ok() && self.clock.now() < deadline {
            self.tcp.wait(deadline);
        }
    }
}

impl Drop for Control<'_> {
    fn drop(&mut self) {
        self.tcp.close();
    }
}
