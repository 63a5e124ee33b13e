//! An open device.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use crate::platform::Cycles;
use crate::provider::Provider;
use crate::{
    AsyncEvent, Counters, DeviceAttributes, DeviceClock, DeviceDetails, Error, Gid, LinkRate,
    PortAttributes, Result,
};

/// Any RDMA device. Write `D: Device` in code that should run on all of them.
pub trait Device: Provider {}

impl<D: Provider> Device for D {}

/// An open device, from which every other object is created. Clones share it.
pub struct Context<D>(Arc<D>);

impl<D: Device> fmt::Debug for Context<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.attributes().name).finish()
    }
}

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

    /// The underlying device, for methods that are specific to its type.
    #[inline]
    pub fn device(&self) -> &D {
        &self.0
    }

    /// The device's identity and limits.
    pub fn attributes(&self) -> DeviceAttributes {
        self.0.attributes()
    }

    /// The device's vendor, and the limits that `attributes` leaves out.
    pub fn details(&self) -> Result<DeviceDetails> {
        self.0.details()
    }

    /// The rate of a port's link, if it has one.
    pub fn link_rate(&self, port: u8) -> Result<Option<LinkRate>> {
        self.0.link_rate(port)
    }

    /// A port's state and limits. Ports are numbered from 1.
    pub fn port(&self, port: u8) -> Result<PortAttributes> {
        self.0.port(port)
    }

    /// An entry of a port's GID table; `None` if it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Result<Option<Gid>> {
        self.0.gid(port, index)
    }

    /// The index of an IPv4-mapped GID of the port. A link-local address (169.254/16) is chosen
    /// only if there is no other.
    pub fn ipv4_gid_index(&self, port: u8) -> Result<u8> {
        let address = |index| Some((self.gid(port, index).ok()??.to_ipv4()?, index));
        let found = (0..self.port(port)?.gid_table_len).filter_map(address);
        let best = found.min_by_key(|(address, _)| address.is_link_local());
        best.map(|(_, index)| index).ok_or(Error::Invalid("the port has no IPv4 address"))
    }

    /// The current reading of the cycle counter.
    #[inline]
    pub fn now(&self) -> Cycles {
        self.0.now()
    }

    /// Cycles in a second.
    pub fn hz(&self) -> u64 {
        self.0.hz()
    }

    /// The deadline that lies `duration` from now.
    pub fn after(&self, duration: Duration) -> Cycles {
        self.0.after(duration)
    }

    /// Reads the clock of [timestamps](crate::CompletionQueue::keep_timestamps).
    pub fn device_clock(&self) -> Result<DeviceClock> {
        self.0.device_clock()
    }

    /// Packet counts, if the device keeps them.
    pub fn counters(&self) -> Option<Counters> {
        self.0.counters()
    }

    /// Every counter of a port, under its path in Linux's `/sys/class/infiniband/DEVICE/ports/PORT`.
    /// Those that Linux shows only with `ethtool -S` start with `ethtool/`.
    pub fn port_counters(&self, port: u8) -> Vec<(String, u64)> {
        self.0.port_counters(port)
    }

    /// Takes the messages about what has gone wrong without stopping the device.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// How many times a waiting loop may poll between two calls of [`idle`](Self::idle). It is 0 if
    /// the device works only inside such calls.
    pub fn polls_per_idle(&self) -> u32 {
        self.0.polls_per_idle()
    }

    /// Takes the oldest asynchronous event.
    pub fn async_event(&self) -> Option<AsyncEvent> {
        self.0.async_event()
    }

    /// The error that made the whole device fail, if any. Other errors may only be its
    /// consequences.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure()
    }

    /// Lets a software device do its pending work, such as sending ACKs. Never blocks.
    #[inline]
    pub fn progress(&self) {
        self.0.progress();
    }

    /// Idles the CPU while the program waits for a completion or for a remote write to memory.
    ///
    /// It returns by the deadline, and at once if anything has arrived since the last call. So
    /// check what you wait for, call this, and repeat: no arrival is missed.
    #[inline]
    pub fn idle(&self, deadline: Cycles) {
        self.0.idle(deadline);
    }

    /// Fails unless both contexts are the same device. A handle is valid only on its own device.
    pub(crate) fn check_same(&self, other: &Self) -> Result<()> {
        let same = Arc::ptr_eq(&self.0, &other.0);
        same.then_some(()).ok_or(Error::Invalid("the objects belong to different devices"))
    }
}
