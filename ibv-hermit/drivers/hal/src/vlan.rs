//! A card inside one VLAN (IEEE 802.1Q).

use ibv_hermit::Mac;

use crate::ethernet::{FrameSink, Nic, TAG_LEN};

const TAG_PROTOCOL: [u8; 2] = [0x81, 0x00];
const ID_MASK: u16 = 0xfff;
/// The destination and the source, after which the tag stands.
const ADDRESSES_LEN: usize = 12;

/// Tags the frames that it sends, and receives only those of its VLAN, without their tags.
///
/// The card's send buffers must have [`send_buffer_len`](crate::ethernet::send_buffer_len) bytes.
pub struct Vlan<N> {
    card: N,
    /// The priority and the ID.
    tag: Option<u16>,
}

impl<N: Nic> Vlan<N> {
    /// Without an `id`, all frames pass unchanged. `priority` is from 0 to 7.
    pub fn new(card: N, id: Option<u16>, priority: u8) -> Self {
        Self { card, tag: id.map(|id| u16::from(priority & 7) << 13 | id & ID_MASK) }
    }
}

/// The frame without its tag. A frame of another VLAN, or of none, becomes empty.
fn untag(frame: &mut [u8], tag: u16) -> &mut [u8] {
    match frame.get(ADDRESSES_LEN..) {
        Some(&[a, b, c, d, ..])
            if [a, b] == TAG_PROTOCOL && (u16::from_be_bytes([c, d]) ^ tag) & ID_MASK == 0 =>
        {
            frame.copy_within(..ADDRESSES_LEN, TAG_LEN);
            &mut frame[TAG_LEN..]
        }
        _ => &mut [],
    }
}

impl<N: Nic> FrameSink for Vlan<N> {
    /// The frame starts late in the card's buffer, so that only its addresses move for the tag.
    #[inline(always)]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        let buffer = self.card.buffer()?;
        Some(if self.tag.is_some() { &mut buffer[TAG_LEN..] } else { buffer })
    }

    #[inline(always)]
    fn commit(&mut self, mut len: usize) {
        if let Some(tag) = self.tag {
            let frame = self.card.buffer().expect("a buffer was handed out");
            frame.copy_within(TAG_LEN..TAG_LEN + ADDRESSES_LEN, 0);
            let tag = [TAG_PROTOCOL, tag.to_be_bytes()];
            frame[ADDRESSES_LEN..][..TAG_LEN].copy_from_slice(tag.as_flattened());
            len += TAG_LEN;
        }
        self.card.commit(len);
    }
}

impl<N: Nic> Nic for Vlan<N> {
    fn mac(&self) -> Mac {
        self.card.mac()
    }

    fn mtu(&self) -> u16 {
        self.card.mtu()
    }

    fn link_up(&self) -> bool {
        self.card.link_up()
    }

    #[inline(always)]
    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        let tag = self.tag;
        self.card.receive(
            #[inline(always)]
            |frame| consume(if let Some(tag) = tag { untag(frame, tag) } else { frame }),
        )
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.card.flush();
    }

    fn drained(&mut self) -> bool {
        self.card.drained()
    }

    #[inline]
    fn arm(&mut self, for_room: bool) -> bool {
        self.card.arm(for_room)
    }

    fn disarm(&mut self) {
        self.card.disarm();
    }

    fn shut_down(&mut self) {
        self.card.shut_down();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_frames_of_the_vlan_arrive_whatever_their_priority() {
        let untagged = |tail: &[u8]| untag(&mut [b"ddddddssssss", tail].concat(), 0x6064).to_vec();
        assert_eq!(untagged(b"\x81\x00\x20\x64\x08\x00ip"), b"ddddddssssss\x08\x00ip");
        for foreign in [&b"\x81\x00\x60\x65\x08\x00"[..], b"\x08\x00\x00\x64ip", b"\x81\x00\x00"] {
            assert_eq!(untagged(foreign), b"");
        }
    }
}
