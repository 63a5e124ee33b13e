//! The Ethernet multicast addresses that the PCI function receives.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use ibv_hermit::{Error, FlowMatch, Mac, Result};

use super::Flow;
use super::port::{List, list_addresses};
use crate::Bus;
use crate::hca::Hca;
use crate::layout::contexts::cmd_hca_cap;

/// For each multicast address, a reference count and the rule that steers its frames to the IP
/// stack. RoCE packets need no rule, but routers' membership queries do.
#[derive(Default)]
pub struct Groups(BTreeMap<Mac, (u32, Option<Flow>)>);

impl<B: Bus> Hca<B> {
    pub fn listen(&self, group: Mac) -> Result<()> {
        let Groups(groups) = &mut *self.lock(&self.ethernet()?.groups);
        if let Some((count, _)) = groups.get_mut(&group) {
            *count += 1;
            return Ok(());
        }
        let list: Vec<Mac> = groups.keys().copied().chain([group]).collect();
        let most = self.capabilities.limit(cmd_hca_cap::log_max_current_mc_list).min(0xfff);
        Error::check_limit("number of group addresses", list.len() as u64, most.into())?;
        let listed = self.firmware().execute(list_addresses(List::Multicast, &list));
        self.base.optional("list its multicast addresses", listed)?;
        let rule = FlowMatch { destination_mac: Some(group), ..FlowMatch::default() };
        groups.insert(group, (1, self.create_own_flow(&rule)?));
        Ok(())
    }

    /// Undoes one [`listen`](Self::listen).
    pub fn stop_listening(&self, group: Mac) {
        let Ok(port) = self.ethernet() else { return };
        let Groups(groups) = &mut *self.lock(&port.groups);
        let Some((count, flow)) = groups.get_mut(&group) else { return };
        *count -= 1;
        if *count == 0 {
            flow.iter().for_each(|&flow| self.destroy_flow(flow));
            groups.remove(&group);
            let list: Vec<Mac> = groups.keys().copied().collect();
            // If this fails, the frames still come and are dropped.
            _ = self.firmware().execute(list_addresses(List::Multicast, &list));
        }
    }
}
