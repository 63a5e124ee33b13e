//! The base transport header and the extended headers that follow it.

use ibv_hermit::RemoteAddress;

use super::{Kind, Opcode, Psn, Service, Syndrome};

const DEFAULT_PARTITION: u32 = 0xffff;
const FULL_MEMBER: u32 = 0x8000;
const SOLICITED: u32 = 1 << 23;
/// MigReq. Cards set it on every connected QP that is not armed for path migration.
const MIGRATED: u32 = 1 << 22;
const PAD_SHIFT: u32 = 20;
const VERSION_MASK: u32 = 0xf << 16;
const ACK_REQUEST: u32 = 1 << 31;
const LOW_24: u32 = 0xff_ffff;

/// Every transport header of a packet. The opcode says which fields it has; the rest are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The opcode.
    pub opcode: Opcode,
    /// Whether the receiver should raise a solicited event.
    pub solicited: bool,
    /// Whether the responder must acknowledge this packet.
    pub ack_request: bool,
    /// The queue pair that the packet is for.
    pub qp_number: u32,
    /// The sequence number.
    pub psn: Psn,
    /// UD: the key that the receiver checks.
    pub qkey: u32,
    /// UD: the sending queue pair.
    pub source_qp: u32,
    /// XRC requests: the shared receive queue.
    pub srq_number: u32,
    /// Writes, reads and atomics: the memory.
    pub target: RemoteAddress,
    /// Writes and reads: the length of the whole message.
    pub length: u32,
    /// In an atomic request, the value to swap in or add. In its response, the original value.
    pub operand: u64,
    /// Compare-and-swap: what the word must hold.
    pub expected: u64,
    /// Responses: ACK, or the kind of NAK.
    pub syndrome: Syndrome,
    /// Responses: how many messages the responder has completed, in 24 bits.
    pub msn: u32,
    /// The immediate data, or the key to invalidate.
    pub immediate: u32,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline(always)]
    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline(always)]
    fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_be_bytes)
    }
}

/// Room for any opcode's headers. It is oversized, because the compiler cannot tell which headers
/// occur together.
pub(super) const ROOM: usize = 88;

struct Writer<'a> {
    out: &'a mut [u8; ROOM],
    len: usize,
}

impl Writer<'_> {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.out[self.len..][..N].copy_from_slice(&bytes);
        self.len += N;
    }

    #[inline(always)]
    fn u32(&mut self, value: u32) {
        self.bytes(value.to_be_bytes());
    }

    #[inline(always)]
    fn u64(&mut self, value: u64) {
        self.bytes(value.to_be_bytes());
    }
}

impl Header {
    /// The base header of a packet, with no flag set.
    #[inline(always)]
    pub fn new(opcode: Opcode, qp_number: u32, psn: Psn) -> Self {
        Self { opcode, qp_number, psn, ..Self::default() }
    }

    /// Splits a UDP payload, less its ICRC, into the headers and the unpadded payload. `opcode` is
    /// its first byte.
    #[inline(always)]
    pub(super) fn parse(bytes: &[u8], opcode: Opcode) -> Option<(Self, &[u8])> {
        let mut reader = Reader(bytes);
        let first = reader.u32()?;
        let second = reader.u32()?;
        let third = reader.u32()?;
        if first & VERSION_MASK != 0 || (first | FULL_MEMBER) & 0xffff != DEFAULT_PARTITION {
            return None;
        }

        let mut header = Self::new(opcode, second & LOW_24, Psn::new(third.into()));
        header.solicited = first & SOLICITED != 0;
        header.ack_request = third & ACK_REQUEST != 0;

        if opcode.is_of(Service::Ud) {
            header.qkey = reader.u32()?;
            header.source_qp = reader.u32()? & LOW_24;
        }
        if opcode.has_xrceth() {
            header.srq_number = reader.u32()? & LOW_24;
        }
        if opcode.has_reth() {
            header.target = RemoteAddress { address: reader.u64()?, key: reader.u32()? };
            header.length = reader.u32()?;
        }
        if opcode.has_atomiceth() {
            header.target = RemoteAddress { address: reader.u64()?, key: reader.u32()? };
            header.operand = reader.u64()?;
            header.expected = reader.u64()?;
        }
        if opcode.has_aeth() {
            let word = reader.u32()?;
            header.syndrome = Syndrome::parse((word >> 24) as u8);
            header.msn = word & LOW_24;
        }
        if opcode.kind() == Kind::AtomicAcknowledge {
            header.operand = reader.u64()?;
        }
        if opcode.has_immediate() || opcode.invalidates() {
            header.immediate = reader.u32()?;
        }

        let padding = (first >> PAD_SHIFT & 3) as usize;
        let payload = &reader.0[..reader.0.len().checked_sub(padding)?];
        Some((header, payload))
    }

    /// Writes the headers and returns their length.
    #[inline(always)]
    pub(super) fn emit(&self, out: &mut [u8; ROOM], padding: usize) -> usize {
        let opcode = self.opcode;
        let flag = |set, bit| if set { bit } else { 0 };
        let flags = flag(self.solicited, SOLICITED)
            | flag(!opcode.is_of(Service::Ud), MIGRATED)
            | (padding as u32) << PAD_SHIFT;
        let mut writer = Writer { out, len: 0 };
        writer.u32(u32::from(opcode.0) << 24 | flags | DEFAULT_PARTITION);
        let sequence = flag(self.ack_request, ACK_REQUEST) | self.psn.value();
        writer.u64(u64::from(self.qp_number & LOW_24) << 32 | u64::from(sequence));

        if opcode.is_of(Service::Ud) {
            writer.u32(self.qkey);
            writer.u32(self.source_qp & LOW_24);
        }
        if opcode.has_xrceth() {
            writer.u32(self.srq_number & LOW_24);
        }
        if opcode.has_reth() || opcode.has_atomiceth() {
            writer.u64(self.target.address);
            writer.u32(self.target.key);
        }
        if opcode.has_reth() {
            writer.u32(self.length);
        }
        if opcode.has_atomiceth() {
            writer.u64(self.operand);
            writer.u64(self.expected);
        }
        if opcode.has_aeth() {
            writer.u32(u32::from(self.syndrome.byte()) << 24 | self.msn & LOW_24);
        }
        if opcode.kind() == Kind::AtomicAcknowledge {
            writer.u64(self.operand);
        }
        if opcode.has_immediate() || opcode.invalidates() {
            writer.u32(self.immediate);
        }
        writer.len
    }
}
