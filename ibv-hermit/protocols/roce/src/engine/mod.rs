//! All the objects of one software device.

mod addresses;
mod multicast;
mod objects;
mod schedule;
mod traffic;

use ibv_hermit::provider::HandleTable;
use ibv_hermit::{Counters, Gid, Result};
use slab::Slab;

use self::schedule::Schedule;
pub use self::traffic::Verdict;
use crate::completions::Completions;
use crate::flows::Flows;
use crate::memory::Regions;
use crate::qp::Qp;
use crate::shared::{Config, Shared};

/// The first QP's handle. Every QP except QP1 has its handle plus `number_offset` as its number.
const FIRST_QP_NUMBER: u32 = 0x11;
const MANAGEMENT_QP_NUMBER: u32 = 1;

/// A software RoCE device without its I/O. Objects are named by numbers; a call with a number that
/// names no live object panics.
pub struct Engine {
    pub(crate) shared: Shared,
    qps: Slab<Qp>,
    number_offset: u32,
    /// The handle of QP1.
    management_qp: Option<u32>,
    /// Multicast memberships, each a QP's handle and a group.
    memberships: Slab<(u32, Gid)>,
    flows: Flows,
    schedule: Schedule,
    last_domain: u32,
}

impl Engine {
    /// An engine with no objects.
    pub fn new(config: Config) -> Result<Self> {
        config.active_mtu()?;
        let shared = Shared {
            config,
            ipv6: None,
            regions: Regions::default(),
            completions: Completions::new(),
            srqs: Slab::new(),
            address_handles: HandleTable::default(),
            counters: Counters::default(),
            receives_ran_out: false,
        };
        Ok(Self {
            shared,
            qps: Slab::new(),
            number_offset: 0,
            management_qp: None,
            memberships: Slab::new(),
            flows: Flows::default(),
            schedule: Schedule::new(),
            last_domain: 0,
        })
    }

    /// Gives its QPs numbers that [steer](crate::steering) their frames to this queue of a card.
    ///
    /// # Panics
    /// If it has a QP already.
    pub fn serve_queue(&mut self, queue: usize) {
        assert!(self.qps.is_empty());
        self.number_offset = crate::steering::number_offset(queue);
    }

    /// The configuration that the engine was created with.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// The engine's packet counters.
    pub fn counters(&self) -> Counters {
        self.shared.counters
    }

    /// The engine's completion queues, channels and asynchronous events.
    #[inline]
    pub fn completions(&mut self) -> &mut Completions {
        &mut self.shared.completions
    }
}

#[inline]
fn qp_index(number: u32) -> usize {
    number.wrapping_sub(FIRST_QP_NUMBER) as usize
}
