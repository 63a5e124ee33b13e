//! What a guest's network card is plugged into.

pub(crate) mod capture;
pub(crate) mod tap;
mod wiring;

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_switch::{Protocol, Switch};
use ibv_hermit::Mac;
use rustix::fs::{Mode, OFlags};

pub use self::wiring::{LONGEST_HOLD, Wiring};

/// How long to retry connecting, since the other guest may have been started at the same moment.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// One guest's place on a link.
pub struct Plug {
    /// The link.
    pub link: Link,
    /// The card's address.
    pub mac: Mac,
    /// Where to record the link.
    pub capture: Option<PathBuf>,
}

impl Plug {
    /// The same place for a later boot, if the link outlasts a guest.
    pub(crate) fn for_next_boot(&self) -> Option<Self> {
        let Link::Switch(switch, protocol) = &self.link else { return None };
        Some(Self { link: Link::Switch(switch.clone(), *protocol), mac: self.mac, capture: None })
    }
}

/// The value of `--net`.
#[derive(Clone)]
pub enum Net {
    /// A Unix socket on which the other end listens.
    Connect(String),
    /// A Unix socket to create.
    Listen(String),
    /// An existing tap interface.
    Tap(String),
}

impl FromStr for Net {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').filter(|(_, place)| !place.is_empty()) {
            Some(("connect" | "listen", path)) if SocketAddr::from_pathname(path).is_err() => {
                Err("the path of a Unix socket has at most 107 bytes")
            }
            Some(("connect", path)) => Ok(Self::Connect(path.into())),
            Some(("listen", path)) => Ok(Self::Listen(path.into())),
            Some(("tap", name)) => Ok(Self::Tap(name.into())),
            _ => Err("expected connect:PATH, listen:PATH or tap:NAME"),
        }
    }
}

/// A link that QEMU can take.
pub enum Link {
    /// A connected stream socket, on which each frame follows its 32-bit length.
    Socket(OwnedFd),
    /// A listening socket, so the guest boots before its peer is there.
    Listener(UnixListener),
    /// The path at which another launcher's switch takes vhost-user connections.
    VhostUser(String),
    /// A switch in this process, at which each boot gets a new port.
    Switch(Switch, Protocol),
    /// A path at which QEMU is to create the listening socket.
    Listen(String),
    /// A tap interface.
    Tap(String),
}

impl Link {
    /// The two ends of a cable. It has no name in the file system, so nothing is left behind.
    pub fn cable() -> Result<[Self; 2]> {
        let (one, other) = UnixStream::pair()?;
        Ok([one, other].map(|end| Self::Socket(end.into())))
    }

    /// Whether the guest's memory must be open to a switch.
    pub(crate) fn shares_memory(&self) -> bool {
        matches!(self, Self::VhostUser(_) | Self::Switch(_, Protocol::VhostUser))
    }

    /// Checks or connects what `--net` names. If `wiring` needs a switch, the end that listens has it.
    pub fn open(net: &Net, wiring: &Wiring) -> Result<Self> {
        match net {
            Net::Connect(path) if wiring.protocol == Protocol::VhostUser => {
                // QEMU must connect by itself, so this only waits for the switch.
                connect(path).map(|_| Self::VhostUser(path.clone()))
            }
            Net::Connect(path) => connect(path).map(|stream| Self::Socket(stream.into())),
            Net::Listen(path) if wiring.needs_switch() => {
                let switch = wiring.switch()?;
                switch.accept_from(listen(path)?, wiring.protocol);
                Ok(Self::Switch(switch, wiring.protocol))
            }
            Net::Listen(path) => listen(path).map(Self::Listener),
            Net::Tap(name) => {
                if !procfs::net::dev_status()?.contains_key(name) {
                    let name = shell_words::quote(name);
                    bail!(
                        "there is no interface {name}; create it with `sudo ip tuntap add dev {name} mode tap user $USER`"
                    );
                }
                Ok(Self::Tap(name.clone()))
            }
        }
    }
}

/// A listening socket, and a descriptor through whose path in /proc it is reached. QEMU takes only
/// a path, and this way none stays in the file system.
pub(crate) fn nameless_listener() -> Result<(UnixListener, OwnedFd)> {
    let folder = tempfile::tempdir()?;
    let opened = fs::File::open(folder.path())?;
    // The folder's own path may be too long for a socket.
    let path = format!("/proc/self/fd/{}/socket", opened.as_raw_fd());
    let listener = UnixListener::bind(&path)?;
    Ok((listener, rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
}

/// Listens at `path`, where it replaces only a socket that is left from an earlier run.
pub(crate) fn listen(path: &str) -> Result<UnixListener> {
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(
            found.file_type().is_socket(),
            "{path:?} exists and is not a socket; choose another path for --net"
        );
        // Probes with a datagram socket, because a listener would take a stream connection for its
        // peer. The listener never sees the probe, which gets ECONNREFUSED only if the socket is
        // stale.
        let probe = UnixDatagram::unbound()?.connect(path);
        ensure!(
            probe.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused),
            "another program listens at {path:?}; use connect:PATH to reach it, or choose another path"
        );
        fs::remove_file(path).with_context(|| format!("cannot replace {path:?}"))?;
    }
    UnixListener::bind(path).with_context(|| format!("cannot listen at {path:?}"))
}

fn connect(path: &str) -> Result<UnixStream> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    loop {
        match UnixStream::connect(path) {
            Err(error)
                if error.kind() != io::ErrorKind::PermissionDenied && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(50));
            }
            outcome => {
                return outcome.with_context(|| format!("cannot connect to {path:?}; start the other guest first, with --net listen:PATH"));
            }
        }
    }
}
