//! A client's first contact with its server.

use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use ibv_hermit::Device;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit_hal::tcp::TcpError;

use crate::Environment;

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// For how long a client tries again. By default it tries once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    /// After no answer: the server's link, or a switch's port, may still be coming up.
    pub with_silence: Duration,
    /// After a refusal: the server's machine is up, but not yet its program.
    pub with_refusal: Duration,
}

/// Connects from `source`, if one is given, and returns the server's address. `wait` stands for
/// `Tcp::wait`.
pub fn connect<D: Device>(
    environment: &Environment<'_, D>,
    source: Option<IpAddr>,
    server: SocketAddr,
    wait: impl Fn(Cycles),
) -> Result<IpAddr, TcpError> {
    let Environment { context, tcp, console, patience, .. } = *environment;
    let attempt = || {
        source.map_or(Ok(()), |source| tcp.bind(source))?;
        tcp.connect(server)?;
        loop {
            match tcp.peer()? {
                Some(peer) => return Ok(peer),
                None => wait(NEVER),
            }
        }
    };
    let [silence_ends, refusal_ends] =
        [patience.with_silence, patience.with_refusal].map(|it| context.after(it));
    let mut has_told = false;
    loop {
        let (error, deadline) = match attempt() {
            Err(error @ TcpError::Silent) => (error, silence_ends),
            Err(error @ TcpError::Refused) => (error, refusal_ends),
            outcome => return outcome,
        };
        let Some(left @ 1..) = deadline.checked_sub(context.now()) else { return Err(error) };
        if !core::mem::replace(&mut has_told, true) {
            let seconds = left.div_ceil(context.hz());
            console.remark(&alloc::format!(
                "note: waiting up to {seconds} s for the server at {server}"
            ));
        }
        let next = context.after(RETRY_INTERVAL);
        while context.now() < next {
            wait(next);
        }
    }
}
