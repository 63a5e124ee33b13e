//! The neighbour cache, which TCP and RoCE share for both versions of IP.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use ibv_hermit::Mac;
use ibv_hermit::platform::{Cycles, NEVER, cycles_in};
use ibv_hermit_hal::ethernet::FrameSink;
use smoltcp::wire::EthernetAddress;

use crate::addresses::is_unicast;
use crate::{Addresses, arp, ndp};

/// A neighbour that has been silent for this long is resolved again before its next use.
const LIFETIME: Duration = Duration::from_secs(60);
const REQUESTS: u32 = 12;
const REQUEST_INTERVAL: Duration = Duration::from_millis(250);
pub const LOOKUP_TIMEOUT: Duration = REQUEST_INTERVAL.saturating_mul(REQUESTS);
const MAX_ENTRIES: usize = 64;
const MAX_LOOKUPS: usize = 16;
/// Enough frames for one TCP window of full-sized segments.
const MAX_HELD_FRAMES: usize = 32;

struct Entry {
    ip: IpAddr,
    mac: Mac,
    expires: Cycles,
}

/// An address resolution in progress.
struct Lookup {
    ip: IpAddr,
    requests_left: u32,
    next_request: Cycles,
    /// Frames that wait for the answer, complete except for their destination MAC address.
    frames: VecDeque<Vec<u8>>,
}

pub struct Neighbours {
    lifetime: Cycles,
    request_interval: Cycles,
    /// Oldest first, as are the lookups.
    entries: heapless::Vec<Entry, MAX_ENTRIES>,
    lookups: Vec<Lookup>,
}

fn find(entries: &[Entry], ip: IpAddr, now: Cycles) -> Option<Mac> {
    entries.iter().find(|entry| entry.ip == ip && now < entry.expires).map(|entry| entry.mac)
}

impl Neighbours {
    pub fn new(hz: u64) -> Self {
        Self {
            lifetime: cycles_in(LIFETIME, hz),
            request_interval: cycles_in(REQUEST_INTERVAL, hz),
            entries: heapless::Vec::new(),
            lookups: Vec::new(),
        }
    }

    pub fn get(&self, ip: IpAddr, now: Cycles) -> Option<Mac> {
        find(&self.entries, ip, now)
    }

    pub fn insert(&mut self, ip: IpAddr, mac: Mac, now: Cycles) {
        if is_unicast(ip) && EthernetAddress(mac.0).is_unicast() {
            self.entries.retain(|entry| entry.ip != ip);
            if self.entries.is_full() {
                self.entries.remove(0);
            }
            self.entries.extend([Entry { ip, mac, expires: now + self.lifetime }]);
        }
    }

    /// As [`insert`](Self::insert), but only for a neighbour that is cached or being resolved.
    pub fn update(&mut self, ip: IpAddr, mac: Mac, now: Cycles) {
        if self.entries.iter().any(|entry| entry.ip == ip)
            || self.lookups.iter().any(|lookup| lookup.ip == ip)
        {
            self.insert(ip, mac, now);
        }
    }

    /// Renews an entry that a received frame has shown to be right.
    pub fn confirm(&mut self, ip: IpAddr, mac: Mac, now: Cycles) {
        if let Some(entry) = self.entries.iter_mut().find(|it| it.ip == ip && it.mac == mac) {
            entry.expires = now + self.lifetime;
        }
    }

    /// Whether a frame waits for an answer.
    pub fn holds_frames(&self) -> bool {
        self.lookups.iter().any(|lookup| !lookup.frames.is_empty())
    }

    /// Starts or prolongs the resolution of `ip`. `frame` is sent when the answer comes.
    pub fn look_up(&mut self, ip: IpAddr, frame: Option<&[u8]>) {
        let index = self.lookups.iter().position(|lookup| lookup.ip == ip).unwrap_or_else(|| {
            if self.lookups.len() == MAX_LOOKUPS {
                self.lookups.remove(0);
            }
            let frames = VecDeque::new();
            self.lookups.push(Lookup { ip, requests_left: 0, next_request: 0, frames });
            self.lookups.len() - 1
        });
        let lookup = &mut self.lookups[index];
        lookup.requests_left = REQUESTS;
        lookup.frames.extend(frame.map(Vec::from));
        if lookup.frames.len() > MAX_HELD_FRAMES {
            lookup.frames.pop_front();
        }
    }

    /// Whether the next [`transmit`](Self::transmit) sends a neighbour solicitation.
    pub fn is_about_to_solicit(&self, now: Cycles) -> bool {
        self.lookups.iter().any(|lookup| lookup.ip.is_ipv6() && lookup.next_request <= now)
    }

    /// Sends the requests that are due, and the frames whose neighbour has answered.
    pub fn transmit(&mut self, sink: &mut impl FrameSink, own: &Addresses, now: Cycles) {
        self.lookups.retain_mut(|lookup| {
            if let Some(mac) = find(&self.entries, lookup.ip, now) {
                lookup.next_request = now;
                return !lookup.release_frames(sink, mac);
            }
            if now < lookup.next_request {
                return true;
            }
            let sent = match (lookup.ip, own.ipv4()) {
                _ if lookup.requests_left == 0 => return false,
                (IpAddr::V4(_), None) => return false,
                (IpAddr::V4(wanted), Some(source)) => arp::request(sink, (own.mac, source), wanted),
                (IpAddr::V6(wanted), _) => ndp::solicit(sink, own, wanted),
            };
            if sent {
                lookup.requests_left -= 1;
                lookup.next_request = now + self.request_interval;
            }
            true
        });
    }

    /// When [`transmit`](Self::transmit) has work next.
    pub fn due(&self) -> Cycles {
        self.lookups.iter().map(|lookup| lookup.next_request).min().unwrap_or(NEVER)
    }
}

impl Lookup {
    /// Sends the held frames to `to`. Returns false if the sink ran out of room first.
    fn release_frames(&mut self, sink: &mut impl FrameSink, to: Mac) -> bool {
        while let Some(buffer) = sink.buffer()
            && let Some(frame) = self.frames.pop_front()
        {
            buffer[..frame.len()].copy_from_slice(&frame);
            buffer[..to.0.len()].copy_from_slice(&to.0);
            sink.commit(frame.len());
        }
        self.frames.is_empty()
    }
}
