//! The first byte of a packet: its transport service, its operation and its place in a message.

/// A transport service, as the top three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
    /// Extended reliable connection.
    Xrc = 0xa0,
}

/// An operation, with the number of its first opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub enum Kind {
    Send = 0,
    Write = 6,
    ReadRequest = 12,
    ReadResponse = 13,
    Acknowledge = 17,
    AtomicAcknowledge = 18,
    CompareSwap = 19,
    FetchAdd = 20,
    /// Reserved, or an operation that this transport lacks.
    Unsupported = 21,
}

/// An opcode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode(pub u8);

// One bit for each of the 32 operation numbers.
const CONTINUES_MESSAGE: u32 = bits(&[1, 2, 3, 7, 8, 9, 14, 15, 22]);
const LEAVES_MESSAGE_OPEN: u32 = bits(&[0, 1, 6, 7, 13, 14]);
const CARRIES_IMMEDIATE: u32 = bits(&[3, 5, 9, 11]);
const CARRIES_IETH: u32 = bits(&[22, 23]);
const CARRIES_RETH: u32 = bits(&[6, 10, 11, 12]);
const CARRIES_AETH: u32 = bits(&[13, 15, 16, 17, 18]);
const RESPONSES: u32 = bits(&[13, 14, 15, 16, 17, 18]);

const fn bits(numbers: &[u8]) -> u32 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

impl Opcode {
    /// The opcode of an operation that always fits one packet.
    pub const fn single(service: Service, kind: Kind) -> Self {
        Self(service as u8 | kind as u8)
    }

    /// The opcode of one packet of a send, a write or a read response.
    /// `immediate` describes the message, and shows only in its last packet.
    pub const fn part(
        service: Service,
        kind: Kind,
        first: bool,
        last: bool,
        immediate: bool,
    ) -> Self {
        let position = match (first, last, kind) {
            (true, false, _) => 0,
            (false, false, _) => 1,
            (false, true, _) => 2 + immediate as u8,
            (true, true, Kind::ReadResponse) => 3,
            (true, true, _) => 4 + immediate as u8,
        };
        Self(service as u8 | (kind as u8 + position))
    }

    /// The opcode of the last packet of a send that invalidates a key.
    pub const fn invalidating(service: Service, first: bool) -> Self {
        Self(service as u8 | (22 + first as u8))
    }

    /// Whether the opcode belongs to `service`.
    pub const fn is_of(self, service: Service) -> bool {
        self.0 & 0xe0 == service as u8
    }

    /// The operation.
    #[inline(always)]
    pub const fn kind(self) -> Kind {
        match self.0 & 0x1f {
            0..=5 | 22 | 23 => Kind::Send,
            6..=11 => Kind::Write,
            12 => Kind::ReadRequest,
            13..=16 => Kind::ReadResponse,
            17 => Kind::Acknowledge,
            18 => Kind::AtomicAcknowledge,
            19 => Kind::CompareSwap,
            20 => Kind::FetchAdd,
            _ => Kind::Unsupported,
        }
    }

    const fn is_among(self, set: u32) -> bool {
        set >> (self.0 & 0x1f) & 1 != 0
    }

    /// Whether the packet starts a message.
    pub const fn is_first(self) -> bool {
        !self.is_among(CONTINUES_MESSAGE)
    }

    /// Whether the packet ends a message.
    pub const fn is_last(self) -> bool {
        !self.is_among(LEAVES_MESSAGE_OPEN)
    }

    /// Whether the packet goes from the responder to the requester.
    pub const fn is_response(self) -> bool {
        self.is_among(RESPONSES)
    }

    /// Whether the packet carries immediate data.
    pub const fn has_immediate(self) -> bool {
        self.is_among(CARRIES_IMMEDIATE)
    }

    /// Whether the packet carries a key to invalidate.
    #[inline(always)]
    pub const fn invalidates(self) -> bool {
        self.is_among(CARRIES_IETH)
    }

    pub(super) const fn has_reth(self) -> bool {
        self.is_among(CARRIES_RETH)
    }

    pub(super) const fn has_aeth(self) -> bool {
        self.is_among(CARRIES_AETH)
    }

    pub(super) const fn has_xrceth(self) -> bool {
        self.is_of(Service::Xrc) && !self.is_response()
    }

    pub(super) const fn has_atomiceth(self) -> bool {
        matches!(self.kind(), Kind::CompareSwap | Kind::FetchAdd)
    }
}
