//! An InfiniBand port, as a subnet manager elsewhere has left it.

use ibv_hermit::Gid;

use super::lifecycle::MELLANOX_OUI;
use super::port::check_port;
use crate::hca::Hca;
use crate::layout::*;
use crate::refusal::Outcome;

pub const SUBNET_MANAGER_LID: u16 = 1;
const SUBNET_PREFIX: u64 = 0xfe80 << 48;
const SUBNET_TIMEOUT: u8 = 18;
pub const DEFAULT_PKEY: u16 = 0xffff;
const PKEYS: u16 = 128;
const GIDS: u8 = 8;
const LINK_UP: u8 = 5;

/// The end of a GUID is the LID, so that a packet need not carry both.
pub fn guid(lid: u16) -> u64 {
    u64::from(MELLANOX_OUI) << 40 | 3 << 32 | u64::from(lid)
}

pub fn gid(lid: u16) -> Gid {
    Gid((u128::from(SUBNET_PREFIX) << 64 | u128::from(guid(lid))).to_be_bytes())
}

impl Hca {
    fn port_state(&self) -> u8 {
        let [down, initialised, active] = [1, 2, 4];
        match (self.port.link.is_up, self.port.has_lid) {
            (false, _) => down,
            (true, false) => initialised,
            (true, true) => active,
        }
    }

    fn assigned_lid(&self) -> u16 {
        if self.port.has_lid { self.config.lid() } else { 0 }
    }

    /// Only a card with several ports looks at the number.
    fn check_vport(&self, port: u32) -> Outcome {
        let answers = self.config.ib_virt || !self.config.is_infiniband();
        require!(answers, BadOpcode, "without ib_virt the port answers only MAD_IFC");
        check_port(port.max(1))
    }

    pub fn query_hca_vport(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        use hca_vport_context::*;
        self.check_vport(query_hca_vport_context_in::port_num.get(input))?;
        let context = query_hca_vport_context_out::hca_vport_context.of_mut(output);
        has_smi.set(context, true);
        port_physical_state.set(context, LINK_UP);
        port_state.set(context, self.port_state());
        vport_state.set(context, self.port_state());
        for field in [system_image_guid, port_guid, node_guid] {
            field.set(context, guid(self.config.lid()));
        }
        lid.set(context, self.assigned_lid());
        sm_lid.set(context, SUBNET_MANAGER_LID);
        subnet_timeout.set(context, SUBNET_TIMEOUT);
        Ok(())
    }

    pub fn query_gid(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        self.check_vport(query_hca_vport_gid_in::port_num.get(input))?;
        let index = query_hca_vport_gid_in::gid_index.get(input);
        require!(index < GIDS.into(), BadIndex, "the table has no GID {index}");
        query_hca_vport_gid_out::gids_num.set(output, 1u8);
        let entry = query_hca_vport_gid_out::gid.of_mut(output);
        require!(entry.len() >= 16, BadOutputLength, "it has no room for a GID");
        let len = if index == 0 { 16 } else { 8 };
        entry[..len].copy_from_slice(&gid(self.config.lid()).0[..len]);
        Ok(())
    }

    pub fn query_pkey(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        self.check_vport(query_hca_vport_pkey_in::port_num.get(input))?;
        let index = query_hca_vport_pkey_in::pkey_index.get(input);
        require!(index < PKEYS.into(), BadIndex, "the table has no P_Key {index}");
        let entry = query_hca_vport_pkey_out::pkey.of_mut(output);
        require!(entry.len() >= 4, BadOutputLength, "it has no room for a P_Key");
        if index == 0 {
            entry[2..4].copy_from_slice(&DEFAULT_PKEY.to_be_bytes());
        }
        Ok(())
    }

    /// The subnet management agent. It answers queries, and the subnet manager's Set of PortInfo.
    /// Like a card's, it leaves the direction bit of a directed route to the driver.
    pub fn answer_mad(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        const GET: u8 = 0x01;
        const SET: u8 = 0x02;
        const RESPONSE: u8 = 0x81;
        const UNSUPPORTED: u8 = 0x0c;
        check_port(mad_ifc_in::port.get(input))?;
        let request = mad_ifc_in::mad.of(input);
        let reply = mad_ifc_out::response_mad_packet.of_mut(output);
        let version = request[0];
        let class = request[1];
        let method = request[3];
        require!(version == 1, BadParameter, "the MAD's base version is {version}, not 1");
        let attribute = u16::from_be_bytes([request[16], request[17]]);
        let modifier = u32::from_be_bytes([request[20], request[21], request[22], request[23]]);
        reply[..256].copy_from_slice(&request[..256]);
        reply[64..128].fill(0);
        reply[3] = RESPONSE;
        let of_the_subnet =
            class & 0x7f == 1 && (method == GET || (method, attribute) == (SET, 0x15));
        if !(of_the_subnet && self.read_attribute(attribute, modifier, &mut reply[64..128])) {
            reply[5] = UNSUPPORTED;
        }
        Ok(())
    }

    /// The offsets are those of the InfiniBand specification. Returns false for other attributes.
    fn read_attribute(&self, attribute: u16, block: u32, data: &mut [u8]) -> bool {
        let lid = self.assigned_lid();
        let guid = guid(self.config.lid()).to_be_bytes();
        let mut put = |offset: usize, bytes: &[u8]| {
            data[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        match attribute {
            // NodeDescription
            0x10 => put(0, &self.port.description),
            // NodeInfo: versions, a channel adapter, one port; three GUIDs; the device.
            0x11 => {
                put(0, &[1, 1, 1, 1]);
                [4, 12, 20].into_iter().for_each(|offset| put(offset, &guid));
                put(28, &PKEYS.to_be_bytes());
                put(30, &[0x10, 0x13]);
                put(36, &(1 << 24 | MELLANOX_OUI).to_be_bytes());
            }
            // GUIDInfo and P_KeyTable
            0x14 if block == 0 => put(0, &guid),
            0x16 if block == 0 => put(0, &DEFAULT_PKEY.to_be_bytes()),
            0x14 | 0x16 => {}
            // PortInfo: four lanes of SDR, MTUs of 4096, and eight virtual lanes.
            0x15 => {
                put(8, &SUBNET_PREFIX.to_be_bytes());
                put(16, &lid.to_be_bytes());
                put(18, &SUBNET_MANAGER_LID.to_be_bytes());
                put(28, &[1, 3, 3, 2, 0x10 | self.port_state(), LINK_UP << 4, 0, 0x11, 0x50, 0x40]);
                put(41, &[5]);
                put(50, &[GIDS, SUBNET_TIMEOUT]);
            }
            _ => return false,
        }
        true
    }
}
