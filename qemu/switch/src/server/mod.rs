//! The switch as a thread, and the handle through which it gets its ports.

mod card;
mod forwarder;
mod polling;
mod ring;
mod socket;
mod vhost_user;

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use rustix::event::{EventfdFlags, eventfd};

use self::forwarder::Forwarder;
pub use self::polling::Core;
use crate::{Bridge, Impairments};

/// What a guest's card and its port speak over their Unix socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The socket only sets up rings in the guest's memory, which then carry the frames.
    VhostUser,
    /// The socket carries the [frames](crate::framing).
    Frames,
}

/// Work for the switch's thread, which alone touches the ports.
type Order = Box<dyn FnOnce(&mut Forwarder) + Send>;

struct Orders {
    sender: Sender<Order>,
    /// An eventfd that wakes the thread.
    bell: OwnedFd,
}

impl Orders {
    fn send(&self, order: Order) {
        _ = self.sender.send(order);
        _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Drop for Orders {
    fn drop(&mut self) {
        self.send(Box::new(Forwarder::close));
    }
}

/// A running switch. It ends once every clone has been dropped and every guest has gone.
#[derive(Clone)]
pub struct Switch(Arc<Orders>);

impl Switch {
    /// Starts a switch without ports. `complain` is told why a guest was cut off.
    pub fn start(
        impairments: Impairments,
        seed: u64,
        core: Core,
        complain: impl Fn(String) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, orders) = mpsc::channel();
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let bridge = Bridge::new(impairments, seed);
        let forwarder = Forwarder::new(bridge, core, bell.try_clone()?, Box::new(complain))?;
        thread::Builder::new().name("switch".into()).spawn(move || forwarder.run(&orders))?;
        Ok(Self(Arc::new(Orders { sender, bell })))
    }

    /// Has the switch's thread carry out `order`, and waits for its result.
    fn ask<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Forwarder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, answer) = mpsc::channel();
        self.0.send(Box::new(move |forwarder| _ = sender.send(order(forwarder))));
        answer.recv().map_err(|_| io::Error::other("the switch has ended"))?
    }

    /// Adds a port, and returns the socket for its guest.
    pub fn connect(&self, protocol: Protocol) -> io::Result<UnixStream> {
        let (guests, ours) = UnixStream::pair()?;
        self.attach(ours, protocol).map(|()| guests)
    }

    /// Adds a port for the first guest that connects to `listener`, unless the switch is dropped before.
    pub fn accept_one(&self, listener: UnixListener, protocol: Protocol) {
        let orders = Arc::downgrade(&self.0);
        thread::spawn(move || {
            let (socket, _) = listener.accept().ok()?;
            Self(orders.upgrade()?).attach(socket, protocol).ok()
        });
    }

    /// Adds a port for each guest that connects to `listener`.
    pub fn accept_from(&self, listener: UnixListener, protocol: Protocol) {
        let switch = self.clone();
        thread::spawn(move || {
            listener.incoming().try_for_each(|socket| switch.attach(socket?, protocol))
        });
    }

    fn attach(&self, socket: UnixStream, protocol: Protocol) -> io::Result<()> {
        match protocol {
            Protocol::VhostUser => vhost_user::serve(socket, self.clone()),
            Protocol::Frames => self.ask(|forwarder| forwarder.add_socket(socket)),
        }
    }

    /// Writes every frame to `file` as it enters the switch, in the pcap format.
    pub fn record(&self, file: impl Write + Send + 'static) -> io::Result<()> {
        self.ask(|forwarder| forwarder.record(Box::new(file)))
    }

    /// Tells it whether the guests halt when they wait. It then polls even on a core that it shares.
    pub fn set_guests_halt(&self, guests_halt: bool) {
        self.0.send(Box::new(move |forwarder| forwarder.polling.guests_halt = guests_halt));
    }

    /// Loses the frames for which `filter` returns false.
    pub fn set_filter(&self, filter: impl FnMut(&[u8]) -> bool + Send + 'static) {
        self.0.send(Box::new(|forwarder| forwarder.filter = Some(Box::new(filter))));
    }
}
