//! The card's own switch, which stands between the port and the PCI functions.

use ibv_hermit::Mac;

use super::op_mod;
use crate::Fault;
use crate::hca::Hca;
use crate::layout::{delete_l2_table_entry_in, modify_vport_state_in, set_l2_table_entry_in};
use crate::refusal::Outcome;

const OF_UPLINK: u32 = 2;
const ADMIN_DOWN: u32 = 0;

impl Hca {
    /// Guards a step that Linux can do without.
    pub fn check_optional(&self) -> Outcome {
        let is_refused = self.config.has(&Fault::RefuseOptional);
        require!(!is_refused, BadOpcode, "another host owns the port, as a test asked");
        Ok(())
    }

    fn check_switch_manager(&self) -> Outcome {
        require!(self.config.manages_switch(), BadOpcode, "the function is no eswitch_manager");
        self.check_optional()
    }

    pub fn modify_vport_state(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.check_switch_manager()?;
        require!(op_mod(input) == OF_UPLINK, BadParameter, "only the uplink's state is modelled");
        self.port.link.is_uplink_enabled =
            modify_vport_state_in::admin_state.get(input) != ADMIN_DOWN;
        self.update_link();
        Ok(())
    }

    pub fn set_l2_entry(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.check_switch_manager()?;
        let [_, _, mac @ ..] = set_l2_table_entry_in::mac_address.array::<8>(input);
        self.port.l2_table.insert(set_l2_table_entry_in::table_index.get(input), Mac(mac));
        Ok(())
    }

    pub fn delete_l2_entry(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.check_switch_manager()?;
        self.port.l2_table.remove(&delete_l2_table_entry_in::table_index.get(input));
        Ok(())
    }

    /// Whether the switch gives the function a frame that the link has brought for this address.
    pub fn is_switched_here(&self, to: Mac) -> bool {
        let port = &self.port;
        let [all_unicast, all_groups, everything] = port.promiscuous.map(|on| on != 0);
        let is_group = to.0[0] & 1 != 0;
        if self.config.has(&Fault::RefuseOptional) || self.config.is_infiniband() {
            true
        } else if self.config.is_virtual() && is_group {
            to == Mac::BROADCAST || port.groups.contains(&to) || all_groups || everything
        } else if self.config.is_virtual() {
            to == port.mac || port.mac == Mac::default() && port.unicast.contains(&to)
        } else {
            let is_listed = port.l2_table.values().any(|&listed| listed == to);
            !self.config.manages_switch() || is_group || is_listed || all_unicast || everything
        }
    }
}
