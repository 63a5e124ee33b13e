//! Reading a request from a send queue.

use ibv_hermit::{Operation, RemoteAddress, SendFlags, Sge};

use super::Service;
use super::masked::MaskedAtomic;
use super::view::SIDE_CHANNEL;
use crate::completions::Syndrome;
use crate::keys::total_length;
use crate::keys::windows::Umr;
use crate::layout::Layout;
use crate::layout::mkc;
use crate::layout::segments::{atomic, av, ctrl, data, inline, raddr, umr, xrc};
use crate::rings::{SEGMENT, sge};
use crate::{Fields, Record};

pub const NOP: u32 = 0x00;
const SEND_INVALIDATE: u32 = 0x01;
const WRITE: u32 = 0x08;
const WRITE_IMMEDIATE: u32 = 0x09;
pub const SEND: u32 = 0x0a;
const SEND_IMMEDIATE: u32 = 0x0b;
pub const LSO: u32 = 0x0e;
const READ: u32 = 0x10;
const COMPARE_SWAP: u32 = 0x11;
const FETCH_ADD: u32 = 0x12;
const MASKED_COMPARE_SWAP: u32 = 0x14;
const MASKED_FETCH_ADD: u32 = 0x15;
const UMR: u32 = 0x25;

fn name_of(opcode: u32) -> String {
    let name = match opcode {
        NOP => "NOP",
        SEND_INVALIDATE => "SEND_INVAL",
        UMR => "UMR",
        WRITE => "RDMA_WRITE",
        WRITE_IMMEDIATE => "RDMA_WRITE_IMM",
        SEND => "SEND",
        SEND_IMMEDIATE => "SEND_IMM",
        LSO => "LSO",
        READ => "RDMA_READ",
        COMPARE_SWAP => "ATOMIC_CS",
        FETCH_ADD => "ATOMIC_FA",
        MASKED_COMPARE_SWAP => "ATOMIC_MASKED_CS",
        MASKED_FETCH_ADD => "ATOMIC_MASKED_FA",
        _ => return format!("opcode {opcode:#x}"),
    };
    name.into()
}

/// How a request fails, and why.
pub type Flaw = (Syndrome, String);

pub fn malformed<T>(why: String) -> Result<T, Flaw> {
    Err((Syndrome::LocalOperation, why))
}

/// What the completion of a request needs.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub index: u16,
    pub opcode: u32,
    pub signalled: bool,
    pub raises_event: bool,
    pub length: u32,
}

pub enum Payload {
    List(Vec<Sge>),
    Inline(Vec<u8>),
}

impl Payload {
    pub fn length(&self) -> u64 {
        match self {
            Self::List(list) => total_length(list),
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }
}

pub struct Work {
    pub operation: Operation,
    pub masked: Option<MaskedAtomic>,
    /// A request for a memory window. It stands in the place of `operation`.
    pub umr: Option<Umr>,
    pub flags: SendFlags,
    pub payload: Payload,
    /// The address vector on UD and DC, in its long form.
    pub vector: Vec<u8>,
    pub xrc_srq: u32,
}

pub struct Request {
    pub ticket: Ticket,
    /// `None` for a NOP.
    pub work: Result<Option<Work>, Flaw>,
}

/// Reads a WQE's segments in turn, and describes them for the trace.
pub struct Reader<'a> {
    pub control: &'a [u8],
    rest: &'a [u8],
    fields: Option<Fields>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], trace: bool) -> Self {
        let end = (ctrl::ds.get(bytes) as usize).max(1) * SEGMENT;
        let (control, rest) = bytes[..end].split_at(SEGMENT);
        let mut reader = Self { control, rest, fields: trace.then(Fields::new) };
        reader.describe(ctrl::LAYOUT, "ctrl", control);
        reader
    }

    fn describe(&mut self, layout: &Layout, name: &str, bytes: &[u8]) {
        if let Some(fields) = &mut self.fields {
            layout.describe(bytes, &format!("{name}."), fields);
        }
    }

    pub fn ticket(&self, index: u16) -> Ticket {
        let opcode = ctrl::opcode.get(self.control);
        let mode = ctrl::ce.get(self.control);
        Ticket { index, opcode, signalled: mode >= 2, raises_event: mode == 3, length: 0 }
    }

    pub fn check_control(&self, queue: u32, index: u16) -> Result<(), Flaw> {
        let named = (ctrl::qpn.get(self.control), ctrl::wqe_index.get(self.control));
        if named != (queue, index.into()) {
            malformed(format!("it calls itself WQE {:#x} of queue {:#x}", named.1, named.0))
        } else if !ctrl::ds.is_set(self.control) {
            malformed("its size is 0".into())
        } else if let Some(stray) = ctrl::LAYOUT.stray_bit(self.control, 0) {
            malformed(format!("{stray} is reserved"))
        } else {
            Ok(())
        }
    }

    /// Takes `len` bytes, and skips the rest of their last segment.
    pub fn bytes(&mut self, len: usize, what: &str) -> Result<&'a [u8], Flaw> {
        match self.rest.split_at_checked(len.next_multiple_of(SEGMENT)) {
            Some((taken, rest)) => {
                self.rest = rest;
                Ok(&taken[..len])
            }
            None => malformed(format!("it ends before its {what} segment does")),
        }
    }

    pub fn segment(&mut self, layout: &Layout) -> Result<&'a [u8], Flaw> {
        let bytes = self.bytes(layout.len(), layout.name)?;
        self.describe(layout, layout.name, bytes);
        Ok(bytes)
    }

    fn vector(&mut self) -> Result<Vec<u8>, Flaw> {
        let long = self.rest.len() >= SEGMENT && av::extended.is_set(self.rest);
        let mut vector = self.bytes(if long { av::LAYOUT.len() } else { SEGMENT }, "av")?.to_vec();
        vector.resize(av::LAYOUT.len(), 0);
        self.describe(av::LAYOUT, "av", &vector);
        Ok(vector)
    }

    /// Reads all the remaining segments as the payload.
    pub fn payload(&mut self) -> Result<Payload, Flaw> {
        if !self.rest.is_empty() && inline::is_inline.is_set(self.rest) {
            let head = self.rest;
            let header = inline::LAYOUT.len();
            self.describe(inline::LAYOUT, "inline", head);
            let bytes = self.bytes(header + inline::byte_count.get(head) as usize, "inline")?;
            return match (inline::LAYOUT.stray_bit(head, 0), self.rest) {
                (None, []) => Ok(Payload::Inline(bytes[header..].into())),
                _ => malformed("its inline data does not suit its size".into()),
            };
        }
        let mut list = Vec::new();
        for segment in std::mem::take(&mut self.rest).chunks(SEGMENT) {
            if inline::is_inline.is_set(segment) {
                return malformed("inline data after a data segment is not modelled".into());
            }
            self.describe(data::LAYOUT, &format!("data{}", list.len()), segment);
            list.push(sge(segment));
        }
        Ok(Payload::List(list))
    }

    fn target(&mut self) -> Result<RemoteAddress, Flaw> {
        let segment = self.segment(raddr::LAYOUT)?;
        Ok(RemoteAddress { address: raddr::address.get64(segment), key: raddr::rkey.get(segment) })
    }

    fn masked(&mut self, swaps: bool) -> Result<MaskedAtomic, Flaw> {
        let size = match ctrl::opmod.get(self.control) {
            8 => 4,
            9 => 8,
            other => return malformed(format!("opmod {other} is no operand of 4 or 8 bytes")),
        };
        let target = self.target()?;
        let mut operands = [0; 4];
        let bytes = self.bytes(size * if swaps { 4 } else { 2 }, "atomic")?;
        for (operand, part) in operands.iter_mut().zip(bytes.chunks(size)) {
            *operand = part.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        }
        Ok(MaskedAtomic { target, size, swaps, operands })
    }

    fn umr(&mut self, key: u32, service: Service) -> Result<Umr, Flaw> {
        let control = self.segment(umr::LAYOUT)?.to_vec();
        let context = self.segment(mkc::LAYOUT)?.to_vec();
        if service == Service::Umr {
            return Ok(Umr { key, control, context, region: None });
        }
        let list = self.bytes(umr::klm_octowords.get(&control) as usize * SEGMENT, "KLM")?;
        let has_more = list.iter().skip(SEGMENT).any(|&byte| byte != 0);
        if !umr::is_inline.is_set(&control) || has_more {
            return malformed("only an inline list of one key is modelled".into());
        }
        Ok(Umr { key, control, context, region: list.get(..SEGMENT).map(sge) })
    }

    pub fn work(&mut self, service: Service) -> Result<Option<Work>, Flaw> {
        let control = self.control;
        let opcode = ctrl::opcode.get(self.control);
        let allowed = match opcode {
            NOP => return Ok(None),
            _ if service == Service::Umr => opcode == UMR,
            SEND | SEND_IMMEDIATE => true,
            SEND_INVALIDATE => matches!(service, Service::Rc | Service::Xrc),
            UMR => matches!(service, Service::Rc | Service::Uc),
            WRITE | WRITE_IMMEDIATE => !service.is_datagram(),
            READ | COMPARE_SWAP | FETCH_ADD | MASKED_COMPARE_SWAP | MASKED_FETCH_ADD => {
                !service.is_datagram() && service != Service::Uc
            }
            _ => false,
        };
        if !allowed {
            return malformed(format!("the model has no {} on {service:?}", name_of(opcode)));
        }
        let has_vector = service.is_datagram() || service == Service::Dci;
        let vector = if has_vector { self.vector()? } else { Vec::new() };
        let xrc_srq =
            if service == Service::Xrc { xrc::srqn.get(self.segment(xrc::LAYOUT)?) } else { 0 };

        let immediate = ctrl::immediate.get(control);
        let (mut masked, mut umr) = (None, None);
        let operation = match opcode {
            SEND => Operation::Send,
            SEND_INVALIDATE => Operation::SendWithInvalidate(immediate),
            UMR => {
                umr = Some(self.umr(immediate, service)?);
                Operation::Send
            }
            SEND_IMMEDIATE => Operation::SendWithImmediate(immediate),
            WRITE => Operation::Write(self.target()?),
            WRITE_IMMEDIATE => Operation::WriteWithImmediate(self.target()?, immediate),
            READ => Operation::Read(self.target()?),
            COMPARE_SWAP | FETCH_ADD => {
                let target = self.target()?;
                let operands = self.segment(atomic::LAYOUT)?;
                let new = atomic::swap_add.get64(operands);
                let expected = atomic::compare.get64(operands);
                match opcode {
                    FETCH_ADD => Operation::FetchAdd(target, new),
                    _ => Operation::CompareSwap { target, expected, new },
                }
            }
            _ => {
                masked = Some(self.masked(opcode == MASKED_COMPARE_SWAP)?);
                Operation::FetchAdd(SIDE_CHANNEL, 0)
            }
        };
        if masked.is_none() && ctrl::opmod.is_set(control) {
            return malformed("its opmod is not 0".into());
        }

        let payload = self.payload()?;
        let operand = masked.map_or(8, |atomic| atomic.size as u32);
        match (&payload, opcode) {
            (Payload::Inline(_), READ..) => return malformed("it cannot be inline".into()),
            (Payload::List(list), COMPARE_SWAP..UMR) if !matches!(list[..], [only] if only.length == operand) =>
            {
                return Err((
                    Syndrome::LocalLength,
                    format!("it needs one buffer of {operand} bytes"),
                ));
            }
            _ => {}
        }
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::SOLICITED, ctrl::solicited.is_set(control));
        flags.set(SendFlags::FENCE, ctrl::fence.get(control) >= 2);
        Ok(Some(Work { operation, masked, umr, flags, payload, vector, xrc_srq }))
    }

    /// What was read, if there is a trace. Fields that the opcode does not use are left out.
    pub fn into_record(self, queue: u32) -> Option<Record> {
        let mut fields = self.fields?;
        let opcode = ctrl::opcode.get(self.control);
        fields.remove("ctrl.opcode");
        if !matches!(opcode, SEND_IMMEDIATE | WRITE_IMMEDIATE | SEND_INVALIDATE | UMR) {
            fields.remove("ctrl.immediate");
        }
        if opcode == FETCH_ADD {
            fields.remove("atomic.compare");
        }
        fields.remove("eth.headers");
        // perftest puts a counter in this field, and a card without streams ignores it.
        fields.remove("ctrl.dci_stream");
        Some(Record::Wqe { name: name_of(opcode), queue, fields })
    }
}
