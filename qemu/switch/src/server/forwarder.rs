//! The switch's thread: moves frames between the ports and the bridge, and waits for more.

use std::io::{self, BufWriter, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{CpuSet, sched_setaffinity, set_current_timer_slack};

use super::Order;
use super::card::Card;
use super::polling::{Core, Polling};
use super::ring::Ring;
use super::socket::Socket;
use crate::{Bridge, Nanoseconds, PortId, pcap};

/// The frames that a port may send before the next has its turn.
const TURN: usize = 32;

enum Port {
    Card(Card),
    Socket(Socket),
}

impl Port {
    /// Copies the guest's next frame into `frame`. Returns false if there is none.
    #[inline]
    fn receive(&mut self, frame: &mut Vec<u8>) -> bool {
        match self {
            Self::Card(card) => card.receive(frame),
            Self::Socket(socket) => socket.receive(frame),
        }
    }

    /// Returns false if the guest has no room for the frame.
    #[inline]
    fn send(&mut self, frame: &[u8]) -> bool {
        match self {
            Self::Card(card) => card.send(frame),
            Self::Socket(socket) => socket.send(frame),
        }
    }
}

type Filter = Box<dyn FnMut(&[u8]) -> bool + Send>;

pub struct Forwarder {
    bridge: Bridge,
    /// By their numbers in the bridge.
    ports: Vec<Option<Port>>,
    /// The port that has the first turn.
    first: PortId,
    pub polling: Polling,
    /// Has every descriptor that can bring work, edge-triggered so that none needs to be read.
    epoll: OwnedFd,
    _bell: OwnedFd,
    start: Instant,
    frame: Vec<u8>,
    capture: Option<BufWriter<Box<dyn Write + Send>>>,
    pub filter: Option<Filter>,
    pub complain: Box<dyn Fn(String) + Send>,
    is_closed: bool,
}

fn watch(epoll: &OwnedFd, source: impl AsFd, events: EventFlags) -> io::Result<()> {
    Ok(epoll::add(epoll, source, EventData::new_u64(0), events | EventFlags::ET)?)
}

impl Forwarder {
    pub fn new(
        bridge: Bridge,
        core: Core,
        bell: OwnedFd,
        complain: Box<dyn Fn(String) + Send>,
    ) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        watch(&epoll, &bell, EventFlags::IN)?;
        Ok(Self {
            bridge,
            ports: Vec::new(),
            first: 0,
            polling: Polling::new(core),
            epoll,
            _bell: bell,
            start: Instant::now(),
            frame: Vec::new(),
            capture: None,
            filter: None,
            complain,
            is_closed: false,
        })
    }

    fn add(&mut self, port: Port) -> PortId {
        let id = self.bridge.add_port();
        self.ports.resize_with(self.ports.len().max(id + 1), || None);
        self.ports[id] = Some(port);
        id
    }

    pub fn add_socket(&mut self, stream: UnixStream) -> io::Result<()> {
        watch(&self.epoll, &stream, EventFlags::IN | EventFlags::OUT)?;
        self.add(Port::Socket(Socket::new(stream)?));
        Ok(())
    }

    pub fn add_card(&mut self) -> PortId {
        self.add(Port::Card(Card::default()))
    }

    pub fn card(&mut self, id: PortId) -> &mut Card {
        let Some(Port::Card(card)) = &mut self.ports[id] else { panic!("port {id} has no card") };
        card
    }

    pub fn start_ring(&mut self, id: PortId, index: usize, ring: Ring) -> io::Result<()> {
        self.stop_ring(id, index)?;
        watch(&self.epoll, &ring.doorbell, EventFlags::IN)?;
        self.card(id).slot(index).ring = Some(ring);
        Ok(())
    }

    /// Passes on what the guest sent last. Returns the ring's position, if it was running.
    pub fn stop_ring(&mut self, id: PortId, index: usize) -> io::Result<Option<u16>> {
        self.take_from(id, self.now(), Card::MAX_RING_SIZE.into(), false);
        let Some(ring) = self.card(id).slot(index).ring.take() else { return Ok(None) };
        // Closing is not enough, since QEMU has the same eventfd open.
        epoll::delete(&self.epoll, &ring.doorbell)?;
        Ok(Some(ring.position()))
    }

    pub fn remove_card(&mut self, id: PortId) -> io::Result<()> {
        (0..2 * Card::MAX_PAIRS).try_for_each(|index| self.stop_ring(id, index).map(drop))?;
        self.remove(id);
        Ok(())
    }

    fn remove(&mut self, id: PortId) {
        self.ports[id] = None;
        self.bridge.remove_port(id);
    }

    pub fn record(&mut self, file: Box<dyn Write + Send>) -> io::Result<()> {
        pcap::write_header(self.capture.insert(BufWriter::with_capacity(1 << 16, file)))
    }

    /// No more ports will come.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    fn now(&self) -> Nanoseconds {
        self.start.elapsed().as_nanos() as u64
    }

    pub fn run(mut self, orders: &Receiver<Order>) {
        // Without this a delay would be up to 50 us too long.
        _ = set_current_timer_slack(1.try_into().ok());
        if let Core::Spare(Some(cpu)) = self.polling.core {
            let mut only = CpuSet::new();
            only.set(cpu);
            if let Err(error) = sched_setaffinity(None, &only) {
                (self.complain)(format!("cannot run on CPU {cpu}: {error}"));
            }
        }
        loop {
            orders.try_iter().for_each(|order| order(&mut self));
            let now = self.now();
            if self.move_frames(now) {
                self.polling.note_frames(now);
            } else if self.is_closed && self.ports.iter().all(Option::is_none) {
                return;
            } else if !self.polling.pause(now) {
                self.sleep(now);
            }
        }
    }

    /// Gives each port a turn. Returns whether any frame has moved.
    fn move_frames(&mut self, now: Nanoseconds) -> bool {
        let mut has_moved = false;
        for id in 0..self.ports.len() {
            if self.ports[id].is_some() {
                has_moved |= self.bridge.release(id, now, &mut egress(&mut self.ports));
            }
        }
        for id in (self.first..self.ports.len()).chain(0..self.first) {
            if self.take_from(id, now, TURN, true) {
                has_moved = true;
                // Whoever has filled a port's queue goes last, or in an incast the first ports would take all the room.
                if self.bridge.is_paused(id, now) {
                    self.first = id + 1;
                }
            }
        }
        for id in 0..self.ports.len() {
            has_moved |= self.flush(id);
        }
        has_moved
    }

    /// Forwards up to `limit` frames of a port. Returns whether there were any.
    fn take_from(&mut self, id: PortId, now: Nanoseconds, limit: usize, may_pause: bool) -> bool {
        let Self { bridge, ports, frame, capture, filter, .. } = self;
        let mut count = 0;
        while count < limit
            && !(may_pause && bridge.is_paused(id, now))
            && ports[id].as_mut().is_some_and(|port| port.receive(frame))
        {
            count += 1;
            // The file's reader reports why it could not be written.
            capture.take_if(|file| pcap::write_frame(file, frame).is_err());
            if filter.as_mut().is_none_or(|passes| passes(frame)) {
                bridge.forward(id, (), frame, now, &mut egress(ports));
            }
        }
        count > 0
    }

    /// Lets a guest see its frames, and cuts it off if it has broken the rules. Returns whether that
    /// has made room for more frames.
    fn flush(&mut self, id: PortId) -> bool {
        let (fault, has_made_room) = match &mut self.ports[id] {
            None => return false,
            Some(Port::Card(card)) => (card.flush(), false),
            Some(Port::Socket(socket)) => match socket.flush() {
                Ok(has_written) => (None, has_written),
                Err(error) => {
                    self.remove(id);
                    ((error.kind() == io::ErrorKind::InvalidData).then_some(error), true)
                }
            },
        };
        let has_failed = fault.is_some();
        if let Some(fault) = fault {
            (self.complain)(format!("a guest is cut off, since {fault}"));
        }
        has_made_room || has_failed
    }

    /// Returns at once if a guest has added to a ring before it could see that we want its doorbell.
    fn sleep(&mut self, now: Nanoseconds) {
        for (id, port) in self.ports.iter_mut().enumerate() {
            if let Some(Port::Card(card)) = port
                && !card.ask_for_doorbells(!self.bridge.is_paused(id, now), self.bridge.is_full(id))
            {
                return;
            }
        }
        self.capture.take_if(|file| file.flush().is_err());

        // `epoll_wait` counts only milliseconds, so `poll` does a timed wait.
        let timeout = self.bridge.next_timeout(now).map(|time| time.saturating_sub(self.now()));
        let timeout = timeout.and_then(|time| Timespec::try_from(Duration::from_nanos(time)).ok());
        if timeout.is_some() {
            _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref());
        }
        let no_wait = timeout.map(|_| Timespec::default());
        _ = epoll::wait(&self.epoll, &mut [MaybeUninit::uninit(); 64], no_wait.as_ref());
    }
}

fn egress(ports: &mut [Option<Port>]) -> impl FnMut(PortId, (), &[u8]) -> bool {
    |to, (), frame| ports[to].as_mut().is_none_or(|port| port.send(frame))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::{Impairments, framing};

    #[test]
    fn senders_share_a_full_port_equally() {
        let bell = UnixStream::pair().unwrap().0.into();
        let mut forwarder = Forwarder::new(
            Bridge::new(Impairments::default(), 0),
            Core::Shared,
            bell,
            Box::new(drop),
        )
        .unwrap();
        let mut guests = [0; 4].map(|_| {
            let (guest, ours) = UnixStream::pair().unwrap();
            forwarder.add_socket(ours).and(guest.set_nonblocking(true)).map(|()| guest).unwrap()
        });
        let mut received = [0; 4];
        // The first guest speaks once, and then reads more slowly than the others send to it.
        for step in 0..4000 {
            for (number, guest) in
                guests.iter_mut().enumerate().filter(|(number, _)| (*number == 0) == (step == 0))
            {
                let mut bytes = Vec::new();
                framing::append(
                    &mut bytes,
                    &[&[2, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, number as u8][..], &[0; 1008]].concat(),
                );
                _ = guest.write(&bytes);
            }
            forwarder.move_frames(0);
            let mut frame = [0; 1024];
            if guests[0].read_exact(&mut frame).is_ok() && step > 2000 {
                received[usize::from(frame[framing::PREFIX_LEN + 11])] += 1;
            }
        }
        assert!(received[1..].iter().all(|&count| count > 500), "{received:?}");
    }
}
