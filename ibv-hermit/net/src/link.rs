//! Presents queued frames and a frame sink to smoltcp as one device.

use ibv_hermit::ethernet::{FrameSink, HEADER_LEN};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::time::Instant;

use crate::Inbox;

/// A sink that never has room.
pub struct Unplugged;

impl FrameSink for Unplugged {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn commit(&mut self, _len: usize) {}
}

pub struct Link<'a, S> {
    inbox: &'a mut Inbox,
    sink: &'a mut S,
}

impl<'a, S> Link<'a, S> {
    pub fn new(inbox: &'a mut Inbox, sink: &'a mut S) -> Self {
        Self { inbox, sink }
    }
}

pub struct Received<'a>(&'a [u8]);

/// A sink that is known to have room.
pub struct Room<'a, S>(&'a mut S);

impl<S: FrameSink> Device for Link<'_, S> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Room<'a, S>
    where
        Self: 'a;

    fn receive(&mut self, _now: Instant) -> Option<(Received<'_>, Room<'_, S>)> {
        self.sink.buffer()?;
        Some((Received(self.inbox.pop()?), Room(self.sink)))
    }

    fn transmit(&mut self, _now: Instant) -> Option<Room<'_, S>> {
        self.sink.buffer()?;
        Some(Room(self.sink))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = HEADER_LEN + usize::from(self.inbox.mtu());
        capabilities
    }
}

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<S: FrameSink> TxToken for Room<'_, S> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let result = write(&mut self.0.buffer().expect("the sink had room")[..len]);
        self.0.commit(len);
        result
    }
}
