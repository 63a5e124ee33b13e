//! A learning bridge that loses no frame unless it is told to.
//!
//! A port that falls behind pauses its senders, as priority flow control does. A watchdog ends the
//! pause if the port has stopped for good and the senders have others to talk to.

use std::collections::BTreeMap;

use crate::Impairments;

/// A time on the caller's clock.
pub type Nanoseconds = u64;
/// A port's number, which a later port may get again.
pub type PortId = usize;

/// A port pauses its senders once this many frames wait for it, or this many bytes are on their way.
const PAUSE_AT_FRAMES: usize = 64;
const PAUSE_AT_BYTES: usize = 32 << 20;
/// Frames that cannot pause their sender are dropped beyond this.
const MAX_QUEUED_BYTES: usize = 2 * PAUSE_AT_BYTES;
/// What a queued frame costs besides its bytes.
const FRAME_OVERHEAD: usize = 96;
/// A port that has taken no frame for this long counts as stuck.
const PAUSE_WATCHDOG: Nanoseconds = 100_000_000;
/// Limits what a guest that invents addresses can take. Frames to any more of them are flooded.
const ADDRESSES_PER_PORT: usize = 256;
const MAX_DEPARTED_ADDRESSES: usize = 4096;

/// Takes the frames that leave the bridge.
pub trait Egress<T> {
    /// Returns false if the port has no room for the frame now.
    fn deliver(&mut self, to: PortId, tag: T, frame: &[u8]) -> bool;
}

impl<T, F: FnMut(PortId, T, &[u8]) -> bool> Egress<T> for F {
    #[inline]
    fn deliver(&mut self, to: PortId, tag: T, frame: &[u8]) -> bool {
        self(to, tag, frame)
    }
}

struct Port<T> {
    /// The frames for this port, by when they are due and then by their order of arrival.
    queue: BTreeMap<(Nanoseconds, u64), (T, Vec<u8>)>,
    queued_bytes: usize,
    /// Since when the port has refused every frame.
    full_since: Option<Nanoseconds>,
    /// The port to which this one's latest frame had to be queued.
    feeds: Option<PortId>,
    addresses: usize,
    /// Each port has its own, so that what befalls its frames does not depend on the others' timing.
    random: fastrand::Rng,
}

/// The bridge. Each frame carries a tag of type `T`, which is the caller's.
pub struct Bridge<T = ()> {
    /// What befalls the frames from now on.
    pub impairments: Impairments,
    ports: Vec<Option<Port<T>>>,
    /// Each known address has its port, or `None` if that has gone.
    addresses: BTreeMap<[u8; 6], Option<PortId>>,
    random: fastrand::Rng,
    frames_queued: u64,
}

impl<T: Copy> Bridge<T> {
    /// A bridge without ports. The same `seed` lets the same frames be lost and held back.
    pub fn new(impairments: Impairments, seed: u64) -> Self {
        Self {
            impairments,
            ports: Vec::new(),
            addresses: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
            frames_queued: 0,
        }
    }

    /// Adds a port, with the lowest number that is free.
    pub fn add_port(&mut self) -> PortId {
        let id = self.ports.iter().position(Option::is_none).unwrap_or(self.ports.len());
        self.ports.resize_with(self.ports.len().max(id + 1), || None);
        self.ports[id] = Some(Port {
            queue: BTreeMap::new(),
            queued_bytes: 0,
            full_since: None,
            feeds: None,
            addresses: 0,
            random: self.random.fork(),
        });
        id
    }

    /// Removes a port with the frames that wait for it. Those that it has sent still arrive.
    pub fn remove_port(&mut self, id: PortId) {
        self.ports[id] = None;
        if self.addresses.len() > MAX_DEPARTED_ADDRESSES {
            self.addresses.retain(|_, owner| owner.is_some());
        }
        self.addresses.values_mut().for_each(|owner| _ = owner.take_if(|owner| *owner == id));
    }

    fn port(&mut self, id: PortId) -> &mut Port<T> {
        self.ports[id].as_mut().expect("the port exists")
    }

    /// An address stays with its port for as long as that exists, so no guest can take another's.
    #[inline]
    fn learn(&mut self, address: [u8; 6], from: PortId) {
        let is_group = address[0] & 1 != 0;
        let is_known = matches!(self.addresses.get(&address), Some(Some(_)));
        if !is_group && !is_known && self.port(from).addresses < ADDRESSES_PER_PORT {
            self.port(from).addresses += 1;
            self.addresses.insert(address, Some(from));
        }
    }

    /// Takes a frame that has come in at a port. What is due at once goes straight to `egress`.
    #[inline]
    pub fn forward(
        &mut self,
        from: PortId,
        tag: T,
        frame: &[u8],
        now: Nanoseconds,
        egress: &mut impl Egress<T>,
    ) {
        let &[destination, source, ..] = frame.as_chunks::<6>().0 else { return };
        self.learn(source, from);
        let impairments = self.impairments;
        let Some(delay) = impairments.draw([source, destination], &mut self.port(from).random)
        else {
            return;
        };

        let owner = self.addresses.get(&destination).copied();
        let is_flooded = owner.flatten().is_none();
        let candidates = owner.flatten().map_or(0..self.ports.len(), |id| id..id + 1);
        for to in candidates.filter(|&to| to != from) {
            let Some(port) = &self.ports[to] else { continue };
            // A guest that has gone can come back only on a port that has not spoken yet.
            if owner == Some(None) && port.addresses > 0 {
                continue;
            }
            if delay == 0 && port.queue.is_empty() && egress.deliver(to, tag, frame) {
                continue;
            }
            let may_pause = !self.has_third_port() || !(is_flooded || self.is_stuck(to, now));
            if may_pause {
                self.port(from).feeds = Some(to);
            }
            if may_pause || !self.is_congested(to) {
                self.enqueue(to, now + delay, tag, frame);
            }
        }
    }

    /// Queues a frame for a port, past the addresses and the impairments.
    pub fn enqueue(&mut self, to: PortId, due: Nanoseconds, tag: T, frame: &[u8]) {
        self.frames_queued += 1;
        let key = (due, self.frames_queued);
        let port = self.port(to);
        if port.queued_bytes < MAX_QUEUED_BYTES {
            port.queued_bytes += frame.len() + FRAME_OVERHEAD;
            port.queue.insert(key, (tag, frame.into()));
        }
    }

    /// Hands a port's queued frames that are due to `egress`, until that refuses one. Returns whether
    /// it took any.
    #[inline]
    pub fn release(&mut self, to: PortId, now: Nanoseconds, egress: &mut impl Egress<T>) -> bool {
        let port = self.port(to);
        let mut took_any = false;
        while let Some(first) = port.queue.first_entry().filter(|first| first.key().0 <= now) {
            let (tag, frame) = first.get();
            if !egress.deliver(to, *tag, frame) {
                port.full_since.get_or_insert(now);
                break;
            }
            port.queued_bytes -= first.remove().1.len() + FRAME_OVERHEAD;
            port.full_since = None;
            took_any = true;
        }
        took_any
    }

    /// When a port's first queued frame is due.
    pub fn next_due(&self, id: PortId) -> Option<Nanoseconds> {
        Some(self.ports[id].as_ref()?.queue.first_key_value()?.0.0)
    }

    /// Whether a port has refused the latest frame that was released to it.
    pub fn is_full(&self, id: PortId) -> bool {
        self.ports[id].as_ref().is_some_and(|port| port.full_since.is_some())
    }

    /// Whether no more frames should be taken from a port for now.
    #[inline]
    pub fn is_paused(&self, id: PortId, now: Nanoseconds) -> bool {
        let fed = self.ports[id].as_ref().and_then(|port| port.feeds);
        fed.is_some_and(|fed| self.is_congested(fed) && !self.is_stuck(fed, now))
    }

    /// The next time at which a frame becomes due or a pause ends, even if no port does anything.
    pub fn next_timeout(&self, now: Nanoseconds) -> Option<Nanoseconds> {
        let timeout = |id| match self.is_full(id) {
            true => self.stuck_at(id).filter(|&time| time > now),
            false => self.next_due(id),
        };
        (0..self.ports.len()).filter_map(timeout).min()
    }

    fn is_congested(&self, id: PortId) -> bool {
        self.ports[id].as_ref().is_some_and(|port| {
            port.queued_bytes >= PAUSE_AT_BYTES
                || (port.full_since.is_some() && port.queue.len() >= PAUSE_AT_FRAMES)
        })
    }

    fn has_third_port(&self) -> bool {
        self.ports.iter().flatten().nth(2).is_some()
    }

    /// Between two ports a pause holds up nobody else, so it may last.
    fn stuck_at(&self, id: PortId) -> Option<Nanoseconds> {
        let since = self.ports[id].as_ref()?.full_since?;
        self.has_third_port().then_some(since + PAUSE_WATCHDOG)
    }

    fn is_stuck(&self, id: PortId, now: Nanoseconds) -> bool {
        self.stuck_at(id).is_some_and(|time| now >= time)
    }
}
