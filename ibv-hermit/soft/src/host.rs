//! The device under a socket API and a background thread.

use core::time::Duration;

use ibv_hermit::ethernet::Nic;
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy, NEVER, Platform};
use ibv_hermit_net::{Host, Stack};

use crate::SoftDevice;

/// The program's turn, when it holds the device or when traffic would leave it none.
const PAUSE: Duration = Duration::from_micros(100);
const ROUNDS_BETWEEN_PAUSES: u32 = 8;
/// Long enough for a card that works to send a full ring.
const DRAIN_LIMIT: Duration = Duration::from_millis(200);

impl<N: Nic, P: Platform> Host for SoftDevice<N, P> {
    fn with_stack(&self, act: &mut dyn FnMut(&mut Stack)) {
        let mut port = self.lock();
        act(&mut port.stack);
        port.progress(self.now());
    }

    fn sleep(&self, deadline: Cycles) {
        self.pass_time(deadline, IdlePolicy::Halt);
    }

    fn advance_unattended(&self) -> Cycles {
        let quiet_until = self.port.try_lock().and_then(|mut port| {
            (0..ROUNDS_BETWEEN_PAUSES).find_map(|_| {
                let now = self.now();
                port.progress_wholly(now);
                port.prepare_to_halt(NEVER, now)
            })
        });
        quiet_until.unwrap_or_else(|| self.after(PAUSE))
    }

    fn drain(&self) {
        let deadline = self.after(DRAIN_LIMIT);
        self.lock().progress(self.now());
        self.run_until(deadline, IdlePolicy::Spin, |port| port.nic.drained().then_some(()));
    }
}
