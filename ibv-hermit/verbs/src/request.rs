//! Work requests.

use core::slice;

/// A range of registered memory. The device checks it against the key when it is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub length: u32,
    /// The region's local key.
    pub key: u32,
}

/// A place in the peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    /// The first byte.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}

impl RemoteAddress {
    /// The address and then the key, both big-endian, for a message to the peer.
    pub fn to_bytes(self) -> [u8; 12] {
        let both = u128::from(self.address) << 32 | u128::from(self.key);
        let [_, _, _, _, bytes @ ..] = both.to_be_bytes();
        bytes
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 12]) -> Self {
        let [address @ .., a, b, c, d] = bytes;
        Self { address: u64::from_be_bytes(address), key: u32::from_be_bytes([a, b, c, d]) }
    }

    /// The place `bytes` further on.
    #[inline]
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }
}

/// What a send-queue request does. Immediate data is in host byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Fills the peer's next receive.
    Send,
    /// Like `Send`, with 32 bits of immediate data for the peer's completion.
    SendWithImmediate(u32),
    /// Writes to the peer's memory.
    Write(RemoteAddress),
    /// Like `Write`, but also completes the peer's next receive with this immediate data.
    WriteWithImmediate(RemoteAddress, u32),
    /// Reads the peer's memory into the payload.
    Read(RemoteAddress),
    /// Adds to an aligned 64-bit word. The payload receives its earlier value.
    FetchAdd(RemoteAddress, u64),
    /// Replaces an aligned 64-bit word if it is as expected. The payload receives its earlier value.
    CompareSwap {
        /// The word.
        target: RemoteAddress,
        /// The value that the word must hold.
        expected: u64,
        /// The value that replaces it.
        new: u64,
    },
    /// Like `FetchAdd`, but adds to each bit field of the word separately. The queue pair must have
    /// been [made for](crate::QpConfig::features) masked atomics.
    MaskedFetchAdd {
        /// The word.
        target: RemoteAddress,
        /// What is added.
        addend: u64,
        /// The top bit of each field, whose carry is dropped. 0 makes the word one field.
        boundaries: u64,
    },
    /// Like `CompareSwap`, but masks select the bits to compare and the bits to replace. The queue
    /// pair must have been made for masked atomics.
    MaskedCompareSwap {
        /// The word.
        target: RemoteAddress,
        /// What the compared bits must hold.
        expected: u64,
        /// The bits that are compared. 0 always swaps.
        compare_mask: u64,
        /// What the replaced bits become.
        new: u64,
        /// The bits that are replaced.
        swap_mask: u64,
    },
    /// Like `Send`, and invalidates the peer's window of type 2 that has this key. RC and XRC only.
    SendWithInvalidate(u32),
    /// Binds a window of this side. It sends nothing, and takes no payload.
    Bind(crate::Binding),
    /// Invalidates this side's window of type 2 that has this key. It takes no payload either.
    Invalidate(u32),
}

impl From<Sge> for Payload<'_> {
    #[inline]
    fn from(sge: Sge) -> Self {
        Self::Buffer(sge)
    }
}

/// The local bytes of a request.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// One registered range.
    Buffer(Sge),
    /// Several registered ranges, taken in order.
    List(&'a [Sge]),
    /// Bytes that are copied during the post, and need no registration. Sends and writes only.
    Inline(&'a [u8]),
}

impl Payload<'_> {
    /// The registered ranges; none for inline data.
    #[inline]
    pub fn sges(&self) -> &[Sge] {
        match self {
            Self::Buffer(sge) => slice::from_ref(sge),
            Self::List(sges) => sges,
            Self::Inline(_) => &[],
        }
    }

    /// The total number of bytes.
    #[inline]
    pub fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Buffer(sge) => sge.length.into(),
            Self::List(sges) => sges.iter().map(|sge| u64::from(sge.length)).sum(),
        }
    }
}

/// Where a request goes, on the transports that let each request choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// The connected peer, or the address in a raw frame.
    Implied,
    /// A UD queue pair; see [`AddressHandle::destination`](crate::AddressHandle::destination).
    Datagram {
        /// The address handle's number.
        handle: u32,
        /// The receiving queue pair.
        qp_number: u32,
        /// Its Q_Key.
        qkey: u32,
    },
    /// The peer's XRC shared receive queue with this number.
    Xrc(u32),
    /// A DC target; see [`AddressHandle::dc_target`](crate::AddressHandle::dc_target).
    Dc {
        /// The address handle's number.
        handle: u32,
        /// The target's number.
        target: u32,
        /// The target's access key, big-endian. A `u64` here would add padding to every request.
        key: [u8; 8],
    },
}

bitflags::bitflags! {
    /// Modifiers of a send-queue request.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// Start only after all earlier reads and atomics have completed.
        const FENCE = 1;
        /// Produce a completion on success too.
        const SIGNALLED = 2;
        /// Raise an event at a receiver that asked for solicited ones.
        const SOLICITED = 4;
    }
}

/// A request for the send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// The local bytes.
    pub payload: Payload<'a>,
    /// Modifiers.
    pub flags: SendFlags,
    /// Needed on UD, XRC and DC.
    pub destination: Destination,
}

// Keep the request small: above 128 bytes the compiler moves it by calling `memcpy`.
const _: () = assert!(size_of::<SendRequest<'_>>() <= 112);

impl<'a> SendRequest<'a> {
    /// An unsignalled request to the connected peer.
    #[inline]
    pub fn new(id: u64, operation: Operation, payload: Payload<'a>) -> Self {
        let flags = SendFlags::empty();
        let destination = Destination::Implied;
        Self { id, operation, payload, flags, destination }
    }

    /// Sets whether success produces a completion.
    #[inline]
    pub fn signalled(mut self, signalled: bool) -> Self {
        self.flags.set(SendFlags::SIGNALLED, signalled);
        self
    }

    /// Sets the destination.
    #[inline]
    pub fn to(self, destination: Destination) -> Self {
        Self { destination, ..self }
    }
}

/// A request for a receive queue.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// Where the message lands. Never inline.
    pub payload: Payload<'a>,
}
