//! Threads that wait for one device, and the device's end.

use std::cell::Cell;
use std::rc::Rc;

use hermit_perftest_sim::rig::Rig;
use hermit_perftest_sim::{SECOND, Side};
use ibv_hermit::Mac;
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_net::{Host, IpConfig};
use ibv_hermit_soft::SoftDevice;

thread_local! {
    static THREAD: Cell<usize> = const { Cell::new(0) };
}

#[test]
fn traffic_ends_the_next_wait_of_every_thread_once() {
    let rig = Rig::new(0, 1);
    rig.server.context.device().track_threads(|| THREAD.get());
    let sleeps = |thread| {
        THREAD.set(thread);
        let deadline = rig.world.now() + SECOND;
        rig.server.context.idle(deadline);
        rig.world.now() >= deadline
    };
    _ = [1, 2].map(sleeps);
    assert_eq!([1, 2].map(sleeps), [true, true]);

    rig.world.inject(Side::Server, vec![0; 60]);

    assert_eq!([1, 2, 1, 2].map(sleeps), [false, false, true, true]);
}

/// A card without a link, which notes that it was shut down.
struct Card(Rc<Cell<bool>>);

impl FrameSink for Card {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn commit(&mut self, _len: usize) {}
}

impl Nic for Card {
    fn mac(&self) -> Mac {
        Side::Server.endpoint().mac
    }

    fn mtu(&self) -> u16 {
        1500
    }

    fn link_up(&self) -> bool {
        false
    }

    fn receive<R>(&mut self, _consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        None
    }

    fn flush(&mut self) {}

    fn drained(&mut self) -> bool {
        true
    }

    fn arm(&mut self, _for_room: bool) -> bool {
        true
    }

    fn shut_down(&mut self) {
        self.0.set(true);
    }
}

struct StoppedClock;

impl Clock for StoppedClock {
    fn now(&self) -> Cycles {
        1
    }

    fn hz(&self) -> u64 {
        SECOND
    }
}

// SAFETY: it hands out no DMA memory.
unsafe impl Platform for StoppedClock {
    fn halt(&self, _deadline: Cycles) {}
}

#[test]
fn shutting_the_device_down_shuts_its_card_down() {
    let is_shut_down = Rc::new(Cell::new(false));
    let ip = IpConfig { address: Side::Server.endpoint().ip, prefix_len: 24, gateway: None };
    let card = Card(is_shut_down.clone());

    SoftDevice::<_, _>::new(card, StoppedClock, ip, IdlePolicy::Halt).unwrap().shut_down();

    assert!(is_shut_down.get());
}
