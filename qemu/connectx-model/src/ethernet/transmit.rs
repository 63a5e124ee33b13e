//! From a request in an SQ to frames on the link.

use super::frame::{HEADER_LEN, Headers, TCP, put_word, word};
use super::queues::{ERROR, Sq};
use crate::completions::Syndrome;
use crate::firmware::counters::Direction;
use crate::hca::Hca;
use crate::layout::segments::eth;
use crate::layout::{sqc, wq};
use crate::rdma::wqe::{Flaw, LSO, NOP, Payload, Reader, SEND, Ticket, malformed};

/// A ConnectX-4 takes the Ethernet header, with room for a VLAN tag, only from the request itself.
const LEAST_INLINE: usize = 18;
const SHORTEST_FRAME: usize = 60;
const LONGEST_REQUEST: u64 = 1 << 18;

struct Sending {
    headers: Vec<u8>,
    payload: Payload,
    checksums: (bool, bool),
    /// The most TCP payload in a frame, if the card is to segment the request (LSO).
    segment_size: Option<usize>,
}

pub struct Outgoing {
    ticket: Ticket,
    /// `None` for a NOP.
    sending: Result<Option<Sending>, Flaw>,
}

fn parse(
    reader: &mut Reader<'_>,
    opcode: u32,
    needs_inline: bool,
) -> Result<Option<Sending>, Flaw> {
    match opcode {
        NOP => return Ok(None),
        SEND | LSO => {}
        _ => return malformed(format!("the model has no opcode {opcode:#x} on an SQ")),
    }
    let segment = reader.segment(eth::LAYOUT)?;
    if let Some(stray) = eth::LAYOUT.stray_bit(segment, 0) {
        return malformed(format!("{stray} is reserved, or not modelled"));
    }
    let len = eth::inline_size.get(segment) as usize;
    let mut headers = eth::headers.of(segment).to_vec();
    headers.extend(reader.bytes(len.saturating_sub(headers.len()), "eth")?);
    headers.truncate(len);
    let payload = reader.payload()?;
    if len as u64 + payload.length() < HEADER_LEN as u64 {
        return malformed("it has no Ethernet header".into());
    } else if needs_inline && len < LEAST_INLINE && payload.length() > 0 {
        return malformed(format!(
            "min_wqe_inline_mode asks for {LEAST_INLINE} inline bytes, not {len}"
        ));
    }
    Ok(Some(Sending {
        headers,
        payload,
        checksums: (eth::l3_checksum.is_set(segment), eth::l4_checksum.is_set(segment)),
        segment_size: (opcode == LSO).then(|| eth::mss.get(segment) as usize),
    }))
}

/// Splits one large TCP segment into frames, whose checksums are not computed yet.
fn cut(whole: &[u8], size: usize) -> Result<Vec<Vec<u8>>, Flaw> {
    let Some(ip) = Headers::parse(whole).ip.filter(|ip| ip.transport() == Some(TCP) && size > 0)
    else {
        return malformed("LSO needs TCP and an mss".into());
    };
    let tcp = ip.payload.start;
    let end = (tcp + usize::from(whole[tcp + 12] >> 4) * 4).clamp(tcp + 20, whole.len());
    let headers = &whole[..end];
    let parts = whole[end..].chunks(size);
    let sequence = u32::from(word(whole, tcp + 4)) << 16 | u32::from(word(whole, tcp + 6));
    let count = parts.len();
    let start = ip.header.start;
    let frames = parts.enumerate().map(|(index, part)| {
        let mut frame = [headers, part].concat();
        let len = (frame.len() - start) as u16;
        if ip.is_v4 {
            put_word(&mut frame, start + 2, len);
            put_word(&mut frame, start + 4, word(whole, start + 4).wrapping_add(index as u16));
        } else {
            put_word(&mut frame, start + 4, len - 40);
        }
        let sequence = sequence.wrapping_add((index * size) as u32);
        frame[tcp + 4..][..4].copy_from_slice(&sequence.to_be_bytes());
        if index + 1 < count {
            let fin = 0x01;
            let push = 0x08;
            frame[tcp + 13] &= !(fin | push);
        }
        frame
    });
    Ok(frames.collect())
}

impl Hca {
    pub fn accept_frame(&mut self, queue: u32, index: u16, bytes: &[u8]) {
        let Some(sq) = self.ethernet.sqs.get_mut(&queue) else { return };
        let mut reader = Reader::new(bytes, self.config.trace);
        let ticket = reader.ticket(index);
        let sending = reader
            .check_control(queue, index)
            .and_then(|()| parse(&mut reader, ticket.opcode, !self.config.is_cx6dx()));
        self.outbox.records.extend(reader.into_record(queue));
        if sq.backlog.is_empty() {
            sq.next_departure = sq.next_departure.max(self.now);
        }
        sq.backlog.push_back(Outgoing { ticket, sending });
    }

    pub fn take_ethernet_turn(&mut self, queue: u32) {
        let Some(mut sq) = self.ethernet.sqs.remove(&queue) else { return };
        if sq.next_departure > self.now && !sq.backlog.is_empty() {
            self.wake_at(queue, sq.next_departure);
        } else if let Some(Outgoing { ticket, sending }) = sq.backlog.pop_front() {
            if sqc::state.get(&sq.context) == ERROR {
                if sqc::flush_in_error_en.is_set(&sq.context) {
                    self.complete_request(sq.reporter, &ticket, Err(Syndrome::Flushed));
                }
            } else if let Err(flaw) =
                sending.and_then(|all| all.map_or(Ok(()), |it| self.send_frames(&mut sq, it)))
            {
                self.fail_request(sq.reporter, &ticket, flaw);
                sqc::state.set(&mut sq.context, ERROR);
            } else {
                self.complete_request(sq.reporter, &ticket, Ok(()));
            }
            self.wake(queue);
        }
        self.ethernet.sqs.insert(queue, sq);
    }

    fn send_frames(&mut self, sq: &mut Sq, sending: Sending) -> Result<(), Flaw> {
        let Sending { headers: mut whole, payload, checksums, segment_size } = sending;
        let start = whole.len();
        let len = payload.length();
        if !sqc::tis_lst_sz.is_set(&sq.context) {
            return malformed("the SQ has no TIS".into());
        } else if len > LONGEST_REQUEST {
            return Err((Syndrome::LocalLength, format!("it has {len} bytes")));
        }
        match payload {
            Payload::Inline(bytes) => whole.extend(bytes),
            Payload::List(list) => {
                whole.resize(start + len as usize, 0);
                let pd = wq::pd.get(sqc::wq.of(&sq.context));
                let gathered = self.keys.gather(pd, &list, 0, &mut whole[start..]);
                gathered.map_err(|why| (Syndrome::LocalProtection, why))?;
            }
        }
        let frames = match segment_size {
            Some(size) => cut(&whole, size)?,
            None => vec![whole],
        };
        let rate =
            self.ethernet.rates.get(&sqc::packet_pacing_rate_limit_index.get(&sq.context)).copied();
        for mut frame in frames {
            if let Some(ip) = Headers::parse(&frame).ip {
                ip.insert_checksums(&mut frame, checksums.0, checksums.1);
            }
            frame.resize(frame.len().max(SHORTEST_FRAME), 0);
            let bits = 8 * frame.len() as u64;
            sq.next_departure += rate.map_or(0, |kilobits| bits * 1_000_000 / u64::from(kilobits));
            if self.port.carries(frame.len()) {
                self.counters.count_frame(Direction::Transmitted, &frame);
                self.outbox.frames.push(frame);
            } else if self.port.is_up() {
                self.note(format!("dropped a frame of {} bytes, over the port's MTU", frame.len()));
            }
        }
        Ok(())
    }
}
