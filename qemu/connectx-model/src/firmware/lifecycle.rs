//! From `ENABLE_HCA` to `DISABLE_HCA`.

use super::capabilities::Capabilities;
use super::commands::{Command, Needs};
use super::pages::Pages;
use crate::hca::Hca;
use crate::layout::{
    init_hca_in, query_adapter_out, query_adapter_param_block as adapter, query_issi_out,
    set_issi_in, teardown_hca_in,
};
use crate::refusal::Outcome;

pub const MELLANOX_OUI: u32 = 0x02c9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Disabled,
    Enabled,
    Running,
}

impl Hca {
    pub fn check_stage(&self, command: &Command) -> Outcome {
        let needs = command.needs;
        if needs == Needs::Nothing {
            return Ok(());
        }
        require!(self.stage != Stage::Disabled, BadSystemState, "ENABLE_HCA must come first");
        match needs {
            Needs::Nothing | Needs::Enabled => {}
            Needs::BootPages => self.check_boot_pages()?,
            Needs::Running | Needs::Ethernet | Needs::Infiniband => {
                require!(self.stage == Stage::Running, BadSystemState, "INIT_HCA must come first");
            }
        }
        let other = if self.config.is_infiniband() { Needs::Ethernet } else { Needs::Infiniband };
        require!(needs != other, BadOpcode, "it is for the other kind of port");
        Ok(())
    }

    pub fn nop(&mut self, _: &[u8], _: &mut [u8]) -> Outcome {
        Ok(())
    }

    pub fn enable_hca(&mut self, _: &[u8], _: &mut [u8]) -> Outcome {
        require!(self.stage == Stage::Disabled, BadSystemState, "the card is enabled already");
        self.stage = Stage::Enabled;
        Ok(())
    }

    pub fn query_issi(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
        query_issi_out::current_issi.set(output, self.issi);
        query_issi_out::supported_issi_dw0.set(output, 1u32 << 1);
        Ok(())
    }

    pub fn set_issi(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        require!(self.stage == Stage::Enabled, BadSystemState, "it must come before INIT_HCA");
        let issi = set_issi_in::current_issi.get(input);
        require!(issi == 1, BadParameter, "the only ISSI is 1, not {issi}");
        self.issi = issi;
        Ok(())
    }

    pub fn query_adapter(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
        let block = query_adapter_out::query_adapter_struct.of_mut(output);
        adapter::ieee_vendor_id.set(block, MELLANOX_OUI);
        adapter::vsd_vendor_id.set(block, 0x15b3u16);
        adapter::vsd_contd_psid.put(block, b"CONNECTX_MODEL");
        Ok(())
    }

    pub fn init_hca(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        require!(self.stage == Stage::Enabled, BadSystemState, "the card is running already");
        require!(self.issi == 1, BadSystemState, "SET_ISSI must come first");
        let has_owner = init_hca_in::sw_owner_id.array(input) != [0; 16];
        require!(
            has_owner == self.config.is_cx6dx(),
            BadParameter,
            "sw_owner_id must follow its capability"
        );
        let owed = self.init_pages_owed();
        require!(owed == 0, NoResources, "firmware is owed {owed} init pages");
        self.stage = Stage::Running;
        self.update_link();
        Ok(())
    }

    pub fn teardown_hca(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        let profile = teardown_hca_in::profile.get(input);
        require!(
            profile == 0,
            BadParameter,
            "teardown profile {profile} is not among the capabilities"
        );
        let left = self.objects.census();
        if !left.is_empty() {
            self.note(format!("TEARDOWN_HCA destroyed {}", left.join(", ")));
        }
        self.drop_objects();
        self.pages.forget_requests();
        self.stage = Stage::Enabled;
        Ok(())
    }

    pub fn disable_hca(&mut self, _: &[u8], _: &mut [u8]) -> Outcome {
        require!(self.stage == Stage::Enabled, BadSystemState, "TEARDOWN_HCA must come first");
        let held = self.pages.held();
        require!(held == 0, BadSystemState, "firmware still holds {held} pages");
        self.stage = Stage::Disabled;
        self.issi = 0;
        self.pages = Pages::default();
        self.capabilities = Capabilities::new(&self.config);
        Ok(())
    }
}
