//! The message that describes a QP. Repeated, it also serves as a barrier.

use alloc::format;
use core::fmt::Write;

use ibv_hermit::{Device, Gid, RemoteAddress};

use super::{Control, Step};
use crate::failure::{Failure, Result};

/// What the peer needs to connect to a QP and to reach its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The port's LID.
    pub lid: u16,
    /// Reads and atomics that the QP accepts at once; 1 in write and send tests.
    pub outstanding_reads: u16,
    /// The QP.
    pub qp_number: u32,
    /// The first sequence number that it sends.
    pub psn: u32,
    /// Its target area.
    pub buffer: RemoteAddress,
    /// The port's GID.
    pub gid: Gid,
    /// The XRC shared receive queue.
    pub srq_number: u32,
}

impl Key {
    /// The length on the wire: hexadecimal fields that each end in a colon, and a NUL.
    pub const LEN: usize = 108;

    /// The bytes on the wire.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let Self { lid, outstanding_reads, qp_number, psn, buffer, gid, srq_number } = self;
        let mut text = format!(
            "{lid:04x}:{outstanding_reads:04x}:{qp_number:06x}:{psn:06x}:{:08x}:{:016x}:",
            buffer.key, buffer.address
        );
        for byte in gid.0 {
            _ = write!(text, "{byte:02x}:");
        }
        _ = write!(text, "{srq_number:08x}:");
        core::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }

    /// Reads the bytes on the wire.
    pub fn decode(message: &[u8; Self::LEN]) -> Option<Self> {
        let mut fields = message.split(|&byte| byte == b':');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits)?;
            field.iter().try_fold(0u64, |value, &digit| {
                Some(value << 4 | u64::from(char::from(digit).to_digit(16)?))
            })
        };
        let (lid, outstanding_reads) = (hex(4)? as u16, hex(4)? as u16);
        let (qp_number, psn) = (hex(6)? as u32, hex(6)? as u32);
        let buffer = RemoteAddress { key: hex(8)? as u32, address: hex(16)? };
        let mut gid = Gid::default();
        for byte in &mut gid.0 {
            *byte = hex(2)? as u8;
        }
        Some(Self {
            lid,
            outstanding_reads,
            qp_number,
            psn,
            buffer,
            gid,
            srq_number: hex(8)? as u32,
        })
    }
}

impl<D: Device> Control<'_, D> {
    pub fn exchange_key(&self, step: Step, ours: &Key) -> Result<Key> {
        let malformed = || {
            Failure::Mismatch(format!("the peer sent something other than a QP key during {step}"))
        };
        Key::decode(&self.exchange(step, ours.encode())?).ok_or_else(malformed)
    }
}
