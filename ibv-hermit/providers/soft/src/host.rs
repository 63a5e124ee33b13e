//! Implements the traits through which a socket API and a background thread drive the device.

use ibv_hermit::platform::Cycles;
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_net::{Activity, Host, Stack};

use crate::port::Port;
use crate::{DataPath, SoftDevice};

impl<N: Nic, T: DataPath> ibv_hermit_net::Port for Port<N, T> {
    #[inline]
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    #[inline]
    fn progress(&mut self, now: Cycles) {
        Port::progress(self, now);
    }

    #[inline]
    fn poll_and_flush(&mut self, now: Cycles) {
        Port::poll_and_flush(self, now);
    }

    #[inline]
    fn activity(&mut self) -> &mut Activity {
        &mut self.activity
    }

    #[inline]
    fn prepare_to_halt(&mut self, deadline: Cycles, now: Cycles) -> Option<Cycles> {
        Port::prepare_to_halt(self, deadline, now)
    }

    #[inline]
    fn arm_for_frames(&mut self) -> bool {
        self.empty_polls = 0;
        self.nic.arm(false)
    }

    fn drained(&mut self) -> bool {
        self.nic.drained()
    }

    fn shut_down(&mut self) {
        self.nic.shut_down();
    }
}

impl<N: Nic, P: Platform, T: DataPath> Host for SoftDevice<N, P, T> {
    fn with_stack(&self, act: &mut dyn FnMut(&mut Stack)) {
        self.interface.with_stack(act);
    }

    fn track_threads(&self, current: fn() -> usize) {
        self.interface.track_threads(current);
        self.has_threads.store(true, core::sync::atomic::Ordering::Relaxed);
    }

    fn sleep(&self, deadline: Cycles) {
        self.interface.sleep(deadline);
    }

    fn service(&self) -> Cycles {
        self.interface.service()
    }

    fn drain(&self) {
        self.interface.drain();
    }

    fn shut_down(&self) {
        self.interface.shut_down();
    }
}
