//! The requests that bind and invalidate this side's windows. They send nothing.

use ibv_hermit::{Operation, Status};

use super::Qp;
use crate::shared::Shared;

impl Qp {
    /// Carries out the requests at the cursor that concern a window. Each waits until all before it
    /// have completed, so that a retransmission never repeats one.
    #[cold]
    pub(super) fn change_windows(&mut self, shared: &mut Shared) {
        while let Some(request) =
            self.sends.requests.get(self.requester.cursor).filter(|it| it.is_local())
        {
            let requester = &mut self.requester;
            if requester.cursor > 0 {
                // If the last packet did not ask for an ACK, it is sent again to do so.
                if requester.awaited < requester.sent && !requester.recovery.paused {
                    requester.cursor -= 1;
                    requester.next -= 1;
                }
                return;
            }
            let changed = match request.operation {
                Operation::Bind(binding) => shared.regions.bind(self.pd, self.number, &binding),
                Operation::Invalidate(key) => shared.regions.invalidate(self.pd, key),
                _ => unreachable!("no other operation is local"),
            };
            match changed {
                Ok(()) => self.complete_oldest(Status::Success, shared),
                Err(_) => self.fail(Status::WindowBind, shared),
            }
        }
    }
}
