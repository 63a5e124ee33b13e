//! An InfiniBand port. A subnet manager elsewhere gives it its LID and makes it active.

use ibv_hermit::{
    Completion, Error, GRH_LEN, Gid, LinkLayer, Mac, Mtu, Notify, Path, PortAttributes, Result,
    Status,
};

use crate::Bus;
use crate::address::AddressVector;
use crate::ethernet::PMTU;
use crate::firmware::{Capabilities, Command, Firmware};
use crate::hca::{Hca, Link};
use crate::layout::contexts::{cmd_hca_cap, hca_vport_context, pmtu_reg};
use crate::layout::messages::{
    mad_ifc_in, mad_ifc_out, query_hca_vport_context_out, query_hca_vport_gid_in,
    query_hca_vport_gid_out,
};
use crate::layout::{Bits, newer, op};
use crate::own::OwnQp;
use crate::queues::Service;

const ACTIVE: u32 = 4;
const GID_TABLE_LEN: u8 = 8;

/// Subnet management packets (InfiniBand volume 1, section 14.2).
const PACKET_LEN: usize = 256;
const DATA: usize = 64;
const RETURN_PATH: usize = 192;
const LID_ROUTED: u8 = 0x01;
const DIRECTED: u8 = 0x81;
/// The top bit of a directed route's status, which is set on the way back.
const RETURNING: u8 = 0x80;
const GET: u8 = 1;
const SET: u8 = 2;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const WITHOUT_KEY_CHECKS: u16 = 3;
const AGENT_DEPTH: u32 = 32;

pub struct InfiniBandPort {
    pub needs_grh: bool,
    has_qp0: bool,
}

/// QP0, on which the subnet manager's packets arrive. The firmware answers them.
pub type SubnetAgent<B> = OwnQp<B>;

fn port_context<B: Bus>(firmware: &mut Firmware<B>) -> Result<Bits> {
    let reply = firmware.execute(Command::new(op::QUERY_HCA_VPORT_CONTEXT))?;
    Ok(reply.part(query_hca_vport_context_out::hca_vport_context))
}

/// Hands a management packet to the firmware's agent, and returns its answer.
fn relay<B: Bus>(firmware: &mut Firmware<B>, checks: u16, packet: &[u8]) -> Result<Bits> {
    let command = Command::new(op::MAD_IFC).variant(checks).set(mad_ifc_in::port, 1_u8);
    Ok(firmware
        .execute(command.put(mad_ifc_in::mad, packet))?
        .part(mad_ifc_out::response_mad_packet))
}

impl InfiniBandPort {
    pub fn start<B: Bus>(
        firmware: &mut Firmware<B>,
        capabilities: &Capabilities,
        is_virtual: bool,
    ) -> Result<Self> {
        if !capabilities.has(cmd_hca_cap::ib_virt) {
            return Ok(Self { needs_grh: false, has_qp0: !is_virtual });
        }
        let context = port_context(firmware)?;
        Ok(Self {
            needs_grh: context.has(hca_vport_context::grh_required),
            // On a port of several planes, each plane has a QP0 of its own, which firmware serves.
            has_qp0: context.has(hca_vport_context::has_smi) && !context.has(newer::num_port_plane),
        })
    }
}

/// Prepares a received management request for the firmware. Returns false if the packet is not a
/// request for this port.
fn accept(packet: &mut [u8]) -> bool {
    let [_, class, _, method, direction, _, hop, hops] =
        *packet.first_chunk().expect("it is whole");
    let is_request = matches!(method, GET | SET);
    if class != DIRECTED {
        return is_request && class == LID_ROUTED;
    }
    // A channel adapter forwards nothing, so it must be the path's end.
    let ends_here = is_request && direction & RETURNING == 0 && hop == hops && hops < 64;
    if ends_here && hops > 0 {
        packet[RETURN_PATH + usize::from(hop)] = 1;
    }
    ends_here
}

impl<B: Bus> Hca<B> {
    /// Reads a subnet management attribute, for a card that lacks the vport query commands.
    fn attribute(&self, attribute: u16, modifier: u32) -> Result<[u8; 64]> {
        let mut query = [0; PACKET_LEN];
        query[..4].copy_from_slice(&[1, LID_ROUTED, 1, GET]);
        query[16..18].copy_from_slice(&attribute.to_be_bytes());
        query[20..24].copy_from_slice(&modifier.to_be_bytes());
        let answer = relay(&mut self.firmware(), WITHOUT_KEY_CHECKS, &query)?;
        Ok(*answer.0[DATA..].first_chunk().expect("it is whole"))
    }

    pub fn infiniband_attributes(&self) -> Result<PortAttributes> {
        let (state, lid, mtu) = if self.capabilities.has(cmd_hca_cap::ib_virt) {
            let mut firmware = self.firmware();
            let context = port_context(&mut firmware)?;
            let query = Bits::new(pmtu_reg::BITS).set(pmtu_reg::local_port, 1_u8);
            let mtu = Mtu::from_bytes(firmware.read_register(PMTU, query)?.get(pmtu_reg::oper_mtu));
            (
                context.get(hca_vport_context::vport_state),
                context.get(hca_vport_context::lid) as u16,
                mtu,
            )
        } else {
            let info = self.attribute(PORT_INFO, 1)?;
            let lid = u16::from_be_bytes([info[16], info[17]]);
            (u32::from(info[32] & 0xf), lid, Mtu::from_code(info[36] >> 4))
        };
        Ok(PortAttributes {
            active: state == ACTIVE,
            link_layer: LinkLayer::InfiniBand,
            active_mtu: mtu.unwrap_or(Mtu::ALL[0]),
            max_message: self.max_message(),
            gid_table_len: GID_TABLE_LEN,
            lid,
            mac: Mac::default(),
            ethernet_mtu: 0,
        })
    }

    pub fn infiniband_gid(&self, index: u8) -> Result<Option<Gid>> {
        Error::check_limit("GID index", index.into(), (GID_TABLE_LEN - 1).into())?;
        let mut gid = Gid::default();
        if self.capabilities.has(cmd_hca_cap::ib_virt) {
            let command = Command::new(op::QUERY_HCA_VPORT_GID)
                .set(query_hca_vport_gid_in::gid_index, index)
                .expecting(gid.0.len());
            gid.0.copy_from_slice(
                &self.firmware().execute(command)?.part(query_hca_vport_gid_out::gid).0,
            );
        } else {
            gid.0[..8].copy_from_slice(&self.attribute(PORT_INFO, 1)?[8..16]);
            gid.0[8..]
                .copy_from_slice(&self.attribute(GUID_INFO, 0)?[8 * usize::from(index)..][..8]);
        }
        Ok(Some(gid).filter(|gid| gid.0[8..] != [0; 8]))
    }

    pub fn needs_grh(&self) -> bool {
        matches!(self.link, Link::InfiniBand(InfiniBandPort { needs_grh: true, .. }))
    }

    pub fn infiniband_address(&self, path: &Path) -> Result<AddressVector> {
        self.route(path, |gid| Err(Error::NoRoute(gid))).map(|route| self.address_vector(&route))
    }

    /// Its LID, and the service level that leads there.
    pub fn subnet_manager(&self) -> Result<(u16, u8)> {
        if !self.capabilities.has(cmd_hca_cap::ib_virt) {
            let info = self.attribute(PORT_INFO, 1)?;
            return Ok((u16::from_be_bytes([info[18], info[19]]), info[36] & 0xf));
        }
        let context = port_context(&mut self.firmware())?;
        Ok((
            context.get(hca_vport_context::sm_lid) as u16,
            context.get(hca_vport_context::sm_sl) as u8,
        ))
    }

    pub fn start_subnet_agent(&self) -> Result<()> {
        if matches!(self.link, Link::InfiniBand(InfiniBandPort { has_qp0: true, .. })) {
            let start =
                || OwnQp::new(self, Service::Qp0, [AGENT_DEPTH; 2], GRH_LEN + PACKET_LEN, 0);
            self.subnet_agent.try_call_once(start)?;
        }
        Ok(())
    }

    pub fn arm_subnet_agent(&self) {
        if let Some(agent) = self.subnet_agent.get().filter(|_| self.base.is_working()) {
            self.arm_cq(&agent.receive_cq, Notify::Any);
        }
    }

    /// Answers the requests on QP0. Each response is sent from its request's buffer, which is
    /// posted as a receive again once the send completes.
    pub fn answer_subnet_manager(&self, firmware: &mut Firmware<B>) {
        let Some(agent) = self.subnet_agent.get() else { return };
        let mut done = [Completion::default()];
        let mut source = 0;
        while self.poll(&agent.send_cq, &mut done) == Ok(1) && done[0].status == Status::Success {
            _ = agent.offer(self, done[0].id as usize);
        }
        while self.poll_entries(&agent.receive_cq, &mut done, |entry| source = entry.source_lid)
            == Ok(1)
            && let [Completion { id, status: Status::Success, length, .. }] = done
        {
            // SAFETY: the card is done with the buffer, and the firmware's lock keeps others out.
            let buffer = unsafe { agent.buffer(id as usize).as_mut() };
            let is_whole = length as usize == buffer.len();
            let packet = &mut buffer[GRH_LEN..];
            let hop = packet[6];
            let answer = (is_whole && accept(packet)).then(|| {
                // The firmware expects a directed route's hop pointer to be one higher than on the
                // wire.
                packet[6] += u8::from(packet[1] == DIRECTED);
                relay(firmware, 0, packet).ok()
            });
            let is_answered = answer.flatten().is_some_and(|answer| {
                packet.copy_from_slice(&answer.0);
                packet[6] = hop;
                if packet[1] == DIRECTED {
                    packet[4] |= RETURNING;
                }
                let to = AddressVector::to_lid(u16::from_be(source), 0);
                let bytes = agent.sge(id as usize, GRH_LEN..GRH_LEN + PACKET_LEN);
                self.post_datagram(&agent.qp, (to, 0, 0), id, bytes).is_ok()
            });
            if !is_answered {
                _ = agent.offer(self, id as usize);
            }
        }
    }
}
