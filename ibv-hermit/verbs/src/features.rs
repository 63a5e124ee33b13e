//! What only some devices can do.

use crate::{Context, Device, Error, Result};

bitflags::bitflags! {
    /// Optional abilities of a device.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// [`Transport::DcInitiator`](crate::Transport::DcInitiator) and its target.
        const DC = 1;
        /// [`Operation::MaskedFetchAdd`](crate::Operation::MaskedFetchAdd) and
        /// [`Operation::MaskedCompareSwap`](crate::Operation::MaskedCompareSwap).
        const MASKED_ATOMICS = 2;
        /// [`RateLimit::Static`](crate::RateLimit::Static), on all but raw-packet queue pairs.
        const STATIC_RATE = 4;
        /// [`RateLimit::Paced`](crate::RateLimit::Paced), on raw-packet queue pairs.
        const PACKET_PACING = 8;
        /// [`QueuePair::join`](crate::QueuePair::join).
        const MULTICAST = 16;
        /// [`MemoryWindow`](crate::MemoryWindow), and the operations that bind and invalidate one.
        const WINDOWS = 32;
    }
}

impl Features {
    /// Builds the error which reports that `device` lacks the first of these features.
    pub fn lacking_in(self, device: &'static str) -> Error {
        let names = [
            (Self::DC, "DC"),
            (Self::MASKED_ATOMICS, "masked atomics"),
            (Self::STATIC_RATE, "static rate limits"),
            (Self::PACKET_PACING, "packet pacing"),
            (Self::MULTICAST, "UD multicast"),
            (Self::WINDOWS, "memory windows"),
        ];
        let named = names.into_iter().find(|&(feature, _)| self.contains(feature));
        Error::Lacks { device, feature: named.map_or("this feature", |(_, name)| name) }
    }
}

impl<D: Device> Context<D> {
    /// What the device can do beyond the basic verbs.
    pub fn features(&self) -> Features {
        self.device().features()
    }

    /// Fails with [`Error::Lacks`] unless the device has all of `wanted`.
    pub fn require(&self, wanted: Features) -> Result<()> {
        let missing = wanted - self.features();
        if missing.is_empty() { Ok(()) } else { Err(missing.lacking_in(self.attributes().name)) }
    }
}
