//! UD multicast: the card copies a group's datagrams to each QP that is attached to it.

use alloc::collections::BTreeMap;

use ibv_hermit::{Error, Features, Gid, Mac, Result};

use crate::firmware::Command;
use crate::hca::Hca;
use crate::layout::contexts::cmd_hca_cap;
use crate::layout::messages::{attach_to_mcg_in, detach_from_mcg_in};
use crate::layout::op;
use crate::queues::Service;
use crate::{Bus, Mlx5, Qp};

const GROUP_LIDS: core::ops::Range<u16> = 0xc000..0xffff;

struct Attachment {
    qp: u32,
    group: Gid,
    /// How often the program has attached this QP to the group. The card is told only once.
    count: u32,
}

#[derive(Default)]
pub struct Attachments(BTreeMap<u32, Attachment>);

impl<B: Bus> Hca<B> {
    /// `number` is the attachment's in the undo log.
    pub fn attach_group(&self, qp: u32, group: Gid, number: u32) -> Result<()> {
        let attach = Command::new(op::ATTACH_TO_MCG)
            .set(attach_to_mcg_in::qpn, qp)
            .put(attach_to_mcg_in::multicast_gid, group.0);
        let detach = Command::new(op::DETACH_FROM_MCG)
            .set(detach_from_mcg_in::qpn, qp)
            .put(detach_from_mcg_in::multicast_gid, group.0);
        let mut firmware = self.firmware();
        firmware.execute(attach).map(|_| firmware.remember(number, detach))
    }
}

impl<B: Bus> Mlx5<B> {
    pub(crate) fn attach(&self, qp: &Qp<B>, group: Gid, lid: u16) -> Result<u32> {
        let hca = &self.hca;
        let is_ethernet = self.hca.capabilities.is_ethernet();
        hca.require_features(Features::MULTICAST)?;
        if qp.service != Service::Ud {
            return Err(Error::Invalid("only a UD queue pair joins multicast groups"));
        } else if !is_ethernet && (group.to_ipv4().is_some() || !GROUP_LIDS.contains(&lid)) {
            return Err(Error::Invalid(
                "a group on InfiniBand has a GID in ff00::/8 and a LID from 0xc000 to 0xfffe",
            ));
        } else if is_ethernet && group.to_ipv4().is_none() {
            hca.require_roce_over_ipv6()?;
        }
        let Attachments(all) = &mut *hca.lock(&self.attachments);
        let qp = qp.number();
        let mut members = 1;
        for (&number, other) in all.iter_mut().filter(|(_, other)| other.group == group) {
            if other.qp == qp {
                other.count += 1;
                return Ok(number);
            }
            members += 1;
        }
        let most = hca.capabilities.get(cmd_hca_cap::max_qp_mcg);
        Error::check_limit("number of queue pairs in a group", members, most.into())?;

        let mac = Mac::of_group(group.to_ip());
        if is_ethernet {
            hca.listen(mac)?;
        }
        let number = all.last_key_value().map_or(0, |(last, _)| last + 1);
        hca.attach_group(qp, group, number).inspect_err(|_| hca.stop_listening(mac))?;
        all.insert(number, Attachment { qp, group, count: 1 });
        if is_ethernet {
            self.network.with_stack(&mut |stack| stack.join(group));
            // Send the membership report now, so that switches know before the peer starts to send.
            self.serve();
        }
        Ok(number)
    }

    pub(crate) fn detach(&self, number: u32) {
        let Attachments(all) = &mut *self.hca.lock(&self.attachments);
        let Some(Attachment { group, count, .. }) = all.get_mut(&number) else { return };
        *count -= 1;
        if *count == 0 {
            self.hca.firmware().undo(op::DETACH_FROM_MCG, number);
            if self.hca.capabilities.is_ethernet() {
                self.hca.stop_listening(Mac::of_group(group.to_ip()));
                self.network.with_stack(&mut |stack| stack.leave(*group));
            }
            all.remove(&number);
        }
    }
}
