//! Tests whether BlueFlame writes reach the card whole. A hypervisor can undo write combining unseen,
//! and BlueFlame is then slower than a plain doorbell.

use core::time::Duration;

use ibv_hermit::platform::Clock;
use ibv_hermit::{Completion, Result};

use super::{Cq, Qp, Service};
use crate::Bus;
use crate::firmware::Kind;
use crate::hca::Hca;
use crate::own::plain_spec;

/// As many as Linux posts.
const NOPS: u16 = 255;
const TIMEOUT: Duration = Duration::from_secs(1);

impl<B: Bus> Hca<B> {
    pub fn test_write_combining(&self) -> Result<()> {
        if self.has_blueflame()
            && self.base.optional("test write combining", self.run_test())? != Some(true)
        {
            self.give_up_blueflame();
        }
        Ok(())
    }

    fn run_test(&self) -> Result<bool> {
        let service = if self.capabilities.is_ethernet() { Service::Raw } else { Service::Ud };
        let depth = u32::from(NOPS) + 1;
        // The QPs of the driver's own PD get no BlueFlame register.
        let pd = self.create_pd()?;
        let outcome = self.create_cq(depth, None).and_then(|cq| {
            let outcome =
                self.create_qp(service, &plain_spec(pd, [&cq; 2], [depth, 0])).and_then(|qp| {
                    let outcome =
                        self.start_unconnected(&qp, 0).and_then(|()| self.post_nops(&qp, &cq));
                    self.destroy_qp(&qp);
                    outcome
                });
            self.destroy_cq(&cq);
            outcome
        });
        self.firmware().destroy(&Kind::PD, pd);
        outcome
    }

    /// Each NOP but the last is signalled only in its BlueFlame copy, so it completes only if the card
    /// has taken that copy.
    fn post_nops(&self, qp: &Qp<B>, cq: &Cq) -> Result<bool> {
        for number in (0..=NOPS).take_while(|_| self.is_empty(cq)) {
            self.lock(&qp.send).post_nop([number == NOPS, true])?;
        }
        let deadline = self.platform.after(TIMEOUT);
        let mut first = NOPS;
        while self
            .poll_entries(cq, &mut [Completion::default()], |cqe| first = cqe.wqe_counter())?
            == 0
            && self.platform.now() < deadline
        {}
        Ok(first != NOPS)
    }
}
