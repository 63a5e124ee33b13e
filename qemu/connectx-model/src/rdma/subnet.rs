//! The subnet manager and its administrator (SA), as far as an InfiniBand port and IPoIB need them.
//!
//! Each model has its own. They agree, since LIDs follow from GIDs. The offsets are those of the
//! InfiniBand specification, volume 1, chapters 13 to 15.

use super::wqe::{Flaw, Payload, Work};
use super::{Qp, Service, State};
use crate::completions::{Opcode, Syndrome};
use crate::firmware::infiniband::{DEFAULT_PKEY, SUBNET_MANAGER_LID};
use crate::firmware::link::BECAME_ACTIVE;
use crate::hca::Hca;
use crate::layout::segments::{av, cqe};

const MAD_LEN: usize = 256;
const DIRECTED_ROUTE: u8 = 0x81;
const ADMINISTRATION: u8 = 0x03;
const GET: u8 = 0x01;
const SET: u8 = 0x02;
const DELETE: u8 = 0x15;
const GET_RESPONSE: u8 = 0x81;
const DELETE_RESPONSE: u8 = 0x95;
const CLASS_PORT_INFO: u8 = 0x01;
const PORT_INFO: u8 = 0x15;
const PATH_RECORD: u8 = 0x35;
const MEMBER_RECORD: u8 = 0x38;
const UNSUPPORTED: u8 = 0x0c;
const RETURNING: u8 = 0x80;
const PERMISSIVE_LID: u16 = 0xffff;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const SA_DATA: usize = 56;

const IPOIB_QKEY: u32 = 0x0b1b;
/// The selector "exactly" with 2048 bytes, with 10 Gb/s, and with a second.
const MTU_RATE_AND_LIFETIME: [u8; 3] = [0x84, 0x83, 0x92];
const LID_CHANGED: u32 = 6;
const SWEEP_INTERVAL: u64 = 100_000_000;

/// Turns a request to the SA into its response.
fn administer(mad: &mut [u8; MAD_LEN]) {
    let (header, record) = mad.split_at_mut(SA_DATA);
    let [mtu, rate, lifetime] = MTU_RATE_AND_LIFETIME;
    match (header[3], header[17]) {
        (GET, CLASS_PORT_INFO) => record[..2].copy_from_slice(&[1, 2]),
        (GET, PATH_RECORD) => {
            record.copy_within(22..24, 40);
            record.copy_within(38..40, 42);
            record[49..57].copy_from_slice(&[0x80, 0xff, 0xff, 0, 0, mtu, rate, lifetime]);
        }
        (SET | DELETE, MEMBER_RECORD) => {
            record[32..36].copy_from_slice(&IPOIB_QKEY.to_be_bytes());
            let lid = [0xc0, !record[15]];
            record[36..44].copy_from_slice(&[lid[0], lid[1], mtu, 0, 0xff, 0xff, rate, lifetime]);
            record[48] |= record[1] << 4;
        }
        _ => header[5] = UNSUPPORTED,
    }
    header[3] = if header[3] == DELETE { DELETE_RESPONSE } else { GET_RESPONSE };
}

impl Hca {
    /// While the port has no LID, sends QP0 a directed-route Set of its PortInfo now and then.
    pub(super) fn configure_port(&mut self, qp: &mut Qp) {
        if (qp.service, qp.state) != (Service::Qp0, State::Rts) || self.port.has_lid {
            return;
        }
        self.wake_at(qp.number, self.now + SWEEP_INTERVAL);
        if !self.port.link.is_up {
            return;
        }
        let mut mad = [0; MAD_LEN];
        // The path has one hop, and the packet is at its end.
        mad[..8].copy_from_slice(&[1, DIRECTED_ROUTE, 1, SET, 0, 0, 1, 1]);
        mad[8..16].copy_from_slice(&self.now.to_be_bytes());
        mad[17] = PORT_INFO;
        mad[32..36].copy_from_slice([PERMISSIVE_LID.to_be_bytes(); 2].as_flattened());
        mad[INITIAL_PATH + 1] = 1;
        let fields = [(cqe::slid, PERMISSIVE_LID.into()), (cqe::immediate, DEFAULT_PKEY.into())];
        self.deliver_datagram(qp, (None, &mad), Opcode::Send, &fields);
    }

    /// Takes all that QP0 sends, and what QP1 sends to the SA. Returns false for any other request.
    pub(super) fn send_to_manager(&mut self, qp: &mut Qp, work: &Work) -> Result<bool, Flaw> {
        let mut mad = [0; MAD_LEN];
        match &work.payload {
            Payload::Inline(bytes) => mad[..bytes.len()].copy_from_slice(bytes),
            Payload::List(list) => {
                let gathered = self.keys.gather(qp.pd, list, 0, &mut mad);
                gathered.map_err(|why| (Syndrome::LocalProtection, why))?;
            }
        }
        if qp.service == Service::Qp0 {
            self.take_response(&mad);
            return Ok(true);
        }
        let is_for_sa =
            mad[1] == ADMINISTRATION && av::rlid.get(&work.vector) == SUBNET_MANAGER_LID.into();
        if is_for_sa && self.port.is_up() {
            administer(&mut mad);
            let fields = [
                (cqe::slid, SUBNET_MANAGER_LID.into()),
                (cqe::rqpn, 1),
                (cqe::immediate, DEFAULT_PKEY.into()),
            ];
            self.deliver_datagram(qp, (None, &mad), Opcode::Send, &fields);
        }
        Ok(is_for_sa)
    }

    fn take_response(&mut self, mad: &[u8; MAD_LEN]) {
        if self.port.has_lid || (mad[1], mad[3]) != (DIRECTED_ROUTE, GET_RESPONSE) {
            return;
        }
        if mad[4..8] != [RETURNING, 0, 1, 1] || mad[RETURN_PATH + 1] != 1 {
            let head = &mad[4..8];
            return self.violation(format!("a directed-route response cannot return: {head:x?}"));
        }
        self.port.has_lid = true;
        [LID_CHANGED, BECAME_ACTIVE].into_iter().for_each(|event| self.raise_for_port(event));
    }
}
