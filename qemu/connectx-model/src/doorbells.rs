//! User access regions: the pages of the BAR that hold doorbells and BlueFlame registers.

use crate::firmware::objects::Kind;
use crate::hca::Hca;
use crate::layout::segments::ctrl;
use crate::layout::{alloc_uar_out, dealloc_uar_in};
use crate::rdma::wqe::{NOP, Reader};
use crate::refusal::Outcome;
use crate::rings::{SEGMENT, SendRing};
use crate::{Fault, Record};

pub const UAR_SIZE: u64 = 4096;
pub const FIRST_UAR: u32 = 0x10;

const ARM_CQ: usize = 0x20;
const ARM_EQ: usize = 0x40;
const UPDATE_EQ: usize = 0x48;
/// The offset of the four BlueFlame registers, each of which has two halves.
const SEND: usize = 0x800;
const HALF: usize = 256;
const DOORBELL: usize = 8;

/// The last WQE whose doorbell was written to one register.
#[derive(Default)]
struct Register {
    queue: u32,
    half: usize,
    /// The WQE as it was in memory.
    request: Vec<u8>,
    written: Vec<u8>,
    /// Whether the previous WQE was written whole to the same half.
    half_reused: bool,
}

#[derive(Default)]
pub struct Uar([Register; 4]);

impl Hca {
    pub fn alloc_uar(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
        let number = self.objects.create(Kind::Uar, &[])?;
        self.uars.insert(number, Uar::default());
        alloc_uar_out::uar.set(output, number);
        Ok(())
    }

    pub fn dealloc_uar(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.uars.remove(&self.objects.destroy(Kind::Uar, dealloc_uar_in::uar.get(input))?);
        Ok(())
    }

    pub fn write_uar(&mut self, offset: u64, bytes: &[u8]) {
        let uar = (offset / UAR_SIZE) as u32;
        let place = (offset % UAR_SIZE) as usize;
        let outcome = match (place, bytes.len()) {
            _ if !self.uars.contains_key(&uar) => Err("it is not allocated".into()),
            (ARM_CQ, 8) => self.arm_cq(uar, bytes),
            (ARM_EQ | UPDATE_EQ, 4) => self.ring_eq(uar, bytes, place == ARM_EQ),
            (SEND.., len) if place % HALF + len <= HALF => self.write_send(uar, place, bytes),
            (_, len) => Err(format!("it has no register of {len} bytes there")),
        };
        if let Err(why) = outcome {
            self.violation(format!("a write at {place:#x} of UAR {uar:#x}: {why}"));
        }
    }

    fn register(&mut self, uar: u32, place: usize) -> &mut Register {
        &mut self.uars.entry(uar).or_default().0[(place - SEND) / (2 * HALF)]
    }

    fn write_send(&mut self, uar: u32, place: usize, bytes: &[u8]) -> Result<(), String> {
        let combines = !self.config.has(&Fault::NoWriteCombining);
        let half = place / HALF;
        let start = place % HALF;
        if start == 0 {
            let doorbell = bytes.get(..DOORBELL).ok_or("a doorbell is one store of 64 bits")?;
            let request = self.ring_send(uar, doorbell)?;
            let register = self.register(uar, place);
            let half_reused = register.half == half && register.written.len() > DOORBELL;
            let queue = ctrl::qpn.get(doorbell);
            *register = Register { queue, half, request, written: Vec::new(), half_reused };
        }
        let register = self.register(uar, place);
        let queue = register.queue;
        if register.half != half || register.written.len() != start || register.request.is_empty() {
            return Err("a BlueFlame write does not go on from the one before it".into());
        }
        register.written.extend(bytes);
        let Register { request, written, half_reused, .. } = register;
        if written.len() < request.len() {
            return Ok(());
        }
        // What follows the last segment is padding.
        let used = ctrl::ds.get(request) as usize * SEGMENT;
        let same = written[..used] == request[..used];
        let half_reused = *half_reused;
        let unsignalled_nop = ctrl::opcode.get(request) == NOP && !ctrl::ce.is_set(request);
        if written.len() > request.len() || !(same || unsignalled_nop) {
            return Err(format!("it differs from the WQE in the memory of queue {queue:#x}"));
        }
        // Linux tests for write combining with a NOP that is signalled only in its BlueFlame copy.
        if !same && combines {
            let ticket = Reader::new(written, false).ticket(ctrl::wqe_index.get(written) as u16);
            let of_sq = self.ethernet.sqs.get(&queue).map(|sq| sq.reporter);
            if let Some(reporter) = of_sq.or(self.qps.get(&queue).map(|qp| qp.sends)) {
                self.complete_request(reporter, &ticket, Ok(()));
            }
        }
        self.trace(|| Record::BlueFlame { queue });
        match half_reused {
            true => Err("BlueFlame writes must alternate between the two halves".into()),
            false => Ok(()),
        }
    }

    /// Handles a send doorbell, and returns the WQE that it names.
    fn ring_send(&mut self, uar: u32, doorbell: &[u8]) -> Result<Vec<u8>, String> {
        let queue = ctrl::qpn.get(doorbell);
        let ring: Result<&mut SendRing, String> =
            match (self.qps.get_mut(&queue), self.ethernet.sqs.get_mut(&queue)) {
                (Some(qp), _) => qp.send_ring(),
                (_, Some(sq)) => sq.send_ring(),
                _ => Err("there is none".into()),
            };
        let fetched = ring.and_then(|ring| match ring.uar == uar {
            true => ring.fetch(&self.bus, ctrl::wqe_index.get(doorbell) as u16),
            false => Err(format!("it belongs to UAR {:#x}", ring.uar)),
        });
        let requests = fetched.map_err(|why| format!("send queue {queue:#x}: {why}"))?;
        let last = requests.last().map(|(_, bytes)| bytes.clone()).unwrap_or_default();
        for (index, bytes) in requests {
            if self.with_qp(queue, |hca, qp| hca.accept_request(qp, index, &bytes)).is_none() {
                self.accept_frame(queue, index, &bytes);
            }
        }
        self.wake(queue);
        Ok(last)
    }
}
