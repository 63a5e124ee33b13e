//! An open device.

use alloc::sync::Arc;

use crate::platform::Cycles;
use crate::{AsyncEvent, Counters, Device, DeviceAttributes, Error, Gid, PortAttributes, Result};

/// An open device, from which every other object is created. Clones share it.
pub struct Context<D>(Arc<D>);

impl<D> Clone for Context<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D: Device> Context<D> {
    /// Opens `device`.
    pub fn new(device: D) -> Self {
        Self(Arc::new(device))
    }

    /// The device, for what it offers besides verbs: its clock, and perhaps TCP.
    #[inline]
    pub fn device(&self) -> &D {
        &self.0
    }

    /// The device's identity and limits.
    pub fn attributes(&self) -> DeviceAttributes {
        self.0.attributes()
    }

    /// A port's state and limits. Ports are numbered from 1.
    pub fn port(&self, port: u8) -> Result<PortAttributes> {
        self.0.port(port)
    }

    /// An entry of a port's GID table; `None` if it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Result<Option<Gid>> {
        self.0.gid(port, index)
    }

    /// Packet counts, if the device keeps them.
    pub fn counters(&self) -> Option<Counters> {
        self.0.counters()
    }

    /// Takes the oldest asynchronous event.
    pub fn async_event(&self) -> Option<AsyncEvent> {
        self.0.async_event()
    }

    /// Why the device has failed as a whole, if it has. Other errors may be mere consequences.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure()
    }

    /// Lets a software device do the work that is due, acknowledgements included. Never waits.
    #[inline]
    pub fn progress(&self) {
        self.0.progress();
    }

    /// Passes time while the program waits for a completion or for a byte in memory.
    ///
    /// It returns by the deadline, and at once if anything has arrived since the last call. So
    /// check what you wait for, call this, and repeat: no arrival is missed.
    #[inline]
    pub fn idle(&self, deadline: Cycles) {
        self.0.idle(deadline);
    }

    /// Handles mean nothing to another device, so objects of two must never meet.
    pub(crate) fn check_same(&self, other: &Self) -> Result<()> {
        let same = Arc::ptr_eq(&self.0, &other.0);
        same.then_some(()).ok_or(Error::Invalid("the objects belong to different devices"))
    }
}

/// A numbered object of a device, destroyed on drop.
pub(crate) struct Numbered<D: Device> {
    pub context: Context<D>,
    pub number: u32,
    destroy: fn(&D, u32),
}

impl<D: Device> Numbered<D> {
    pub fn new(context: &Context<D>, number: u32, destroy: fn(&D, u32)) -> Self {
        Self { context: context.clone(), number, destroy }
    }
}

impl<D: Device> Drop for Numbered<D> {
    fn drop(&mut self) {
        (self.destroy)(self.context.device(), self.number);
    }
}
