//! A card that has been started: its limits, and the state that its objects share.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use crossbeam_utils::CachePadded;
use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit::provider::HandleTable;
use ibv_hermit::{DeviceAttributes, Error, PortAttributes, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::pci::Express;
use ibv_hermit_hal::qos::Qos;
use spin::Once;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::address::AddressVector;
use crate::ethernet::EthernetPort;
use crate::firmware::{Base, Capabilities, Command, Firmware, Kind, Uar};
use crate::infiniband::{InfiniBandPort, SubnetAgent};
use crate::keys::Regions;
use crate::layout::contexts::cmd_hca_cap;

use crate::layout::{Field, op};
use crate::own::OwnQp;
use crate::queues::{
    Doorbells, MAX_CQ_SIZE, MAX_INLINE_HEADERS, MAX_QUEUES, MAX_SGE, Rates, Srq, Trackers,
    XrcStandIn,
};
use crate::{Bus, Options};

/// How long to wait before retrying when the program holds the firmware lock.
const PAUSE: Duration = Duration::from_micros(100);
/// A link trains for some seconds, and with some cables for a minute or more.
const LINK_TIMEOUT: Duration = Duration::from_secs(120);
const LINK_INTERVAL: Duration = Duration::from_millis(50);
/// A link that has just trained may drop once more, while its two ends agree on error correction.
const LINK_SETTLING: Duration = Duration::from_secs(2);
/// The largest WQE in bytes: a control segment counts up to 63 segments, rounded down here to whole
/// WQEBBs.
const LONGEST_REQUEST: u32 = 960;

/// A table that stores values under small indices, and reuses freed indices.
pub struct Slots<T> {
    values: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { values: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slots<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            self.values.push(None);
            self.values.len() as u32 - 1
        });
        self.values[number as usize] = Some(value);
        number
    }

    #[inline]
    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.values.get_mut(number as usize)?.as_mut()
    }

    pub fn remove(&mut self, number: u32) {
        if self.values.get_mut(number as usize).and_then(Option::take).is_some() {
            self.free.push(number);
        }
    }
}

pub enum Link {
    Ethernet(EthernetPort),
    InfiniBand(InfiniBandPort),
}

pub struct Hca<B: Bus> {
    /// Declared first so that it drops first: the card stops before other fields free their memory.
    /// Padded, since one core takes it often while others read its neighbours.
    firmware: CachePadded<SpinMutex<Firmware<B>>>,
    pub base: Arc<Base<B>>,
    pub platform: B::Platform,
    pub capabilities: Capabilities,
    pub uar: Uar<B::Mmio>,
    pub link: Link,
    link_was_up: AtomicBool,
    pub express: Option<Express>,
    pub scatters_to_cqe: bool,
    /// The key of the null region, once a program has asked for it.
    pub null_key: Once<u32>,
    /// The PD of the driver's own queues.
    pub own_pd: u32,
    pub counter_set: Option<u32>,
    pub trackers: Trackers,
    pub doorbells: SpinMutex<Doorbells<B::Mmio>>,
    pub regions: SpinMutex<Regions>,
    /// The address handles, each with its PD.
    pub addresses: SpinMutex<HandleTable<(u32, AddressVector)>>,
    /// How many address handles have been destroyed. A send queue keeps a copy of one until this changes.
    pub destroyed_addresses: AtomicU64,
    pub xrc_stand_in: Once<XrcStandIn>,
    pub dc_stand_in: Once<Srq>,
    pub rates: SpinMutex<Rates>,
    pub subnet_agent: Once<SubnetAgent<B>>,
    /// QP1 of an InfiniBand port, through which IPoIB asks the subnet administrator.
    pub administration: Once<OwnQp<B>>,
}

/// From ConnectX-4 on, each port is a PCI function of its own.
pub fn check_port(port: u8) -> Result<()> {
    if port == 1 { Ok(()) } else { Err(Error::Invalid("the device has only port 1")) }
}

impl<B: Bus> Hca<B> {
    pub fn start(base: Base<B>, is_virtual: bool, options: &Options) -> Result<Self> {
        let base = Arc::new(base);
        let mut firmware = Firmware::reach(base.clone())?;
        let [major, minor, build] = firmware.version();
        let id = base.bus.device_id();
        base.trace(format_args!("device {id:04x}, firmware {major}.{minor}.{build}"));
        let (capabilities, uar) = firmware.start(is_virtual)?;
        let own_pd = firmware.create(&Kind::PD, Command::new(op::ALLOC_PD))?;
        // The counter set is only for diagnostics, and a virtual function may not get one.
        let counter_set = Some(Command::new(op::ALLOC_Q_COUNTER))
            .filter(|_| capabilities.has(cmd_hca_cap::max_qp_cnt))
            .and_then(|command| firmware.create(&Kind::COUNTERS, command).ok());
        let link = if capabilities.is_ethernet() {
            let port =
                EthernetPort::start(&mut firmware, &base, &capabilities, is_virtual, options);
            Link::Ethernet(port?)
        } else if options.vlan.is_some() || options.qos != Qos::default() {
            return Err(base.lacks("VLANs, trust and PFC, since its port is InfiniBand"));
        } else {
            Link::InfiniBand(InfiniBandPort::start(&mut firmware, &capabilities, is_virtual)?)
        };
        let hca = Self {
            trackers: Trackers::new()?,
            firmware: SpinMutex::new(firmware).into(),
            platform: base.platform().clone(),
            link_was_up: false.into(),
            express: Express::read(|offset| base.bus.read_config(offset)),
            scatters_to_cqe: options.scatter_to_cqe && capabilities.has(cmd_hca_cap::sctr_data_cqe),
            null_key: Once::new(),
            administration: Once::new(),
            base,
            capabilities,
            uar,
            link,
            own_pd,
            counter_set,
            doorbells: Default::default(),
            regions: Default::default(),
            addresses: Default::default(),
            destroyed_addresses: 0.into(),
            xrc_stand_in: Once::new(),
            dc_stand_in: Once::new(),
            rates: Default::default(),
            subnet_agent: Once::new(),
        };
        if options.tests_write_combining {
            hca.test_write_combining()?;
        }
        hca.start_subnet_agent().map(|()| hca)
    }

    #[inline(always)]
    pub fn lock<'a, T>(&self, mutex: &'a SpinMutex<T>) -> SpinMutexGuard<'a, T> {
        self.platform.lock(mutex)
    }

    pub fn firmware(&self) -> SpinMutexGuard<'_, Firmware<B>> {
        self.lock(&self.firmware)
    }

    /// Handles firmware events and subnet management packets, and returns the locked firmware.
    /// Returns `None` without waiting if another thread holds the lock; that thread does the work.
    pub fn serve(&self) -> Option<SpinMutexGuard<'_, Firmware<B>>> {
        let mut firmware = self.firmware.try_lock()?;
        firmware.serve();
        self.answer_subnet_manager(&mut firmware);
        Some(firmware)
    }

    /// Calls [`serve`](Self::serve), then arms interrupts before a halt. Returns when to wake if no
    /// interrupt comes.
    pub fn serve_and_arm(&self) -> Cycles {
        let Some(mut firmware) = self.serve() else { return self.platform.after(PAUSE) };
        self.arm_subnet_agent();
        firmware.arm();
        firmware.due()
    }

    pub fn require(&self, capability: Field, feature: &'static str) -> Result<()> {
        if self.capabilities.has(capability) { Ok(()) } else { Err(self.base.lacks(feature)) }
    }

    #[inline]
    pub fn ethernet(&self) -> Result<&EthernetPort> {
        match &self.link {
            Link::Ethernet(port) => Ok(port),
            Link::InfiniBand(_) => {
                Err(self.base.lacks("raw Ethernet, since its port is InfiniBand"))
            }
        }
    }

    pub fn create_pd(&self) -> Result<u32> {
        self.firmware().create(&Kind::PD, Command::new(op::ALLOC_PD))
    }

    pub fn max_message(&self) -> u32 {
        self.capabilities.limit(cmd_hca_cap::log_max_msg).min(1 << 30)
    }

    pub fn attributes(&self) -> DeviceAttributes {
        let get = |field| self.capabilities.get(field);
        let limit = |field| self.capabilities.limit(field);
        // The room for payload in a WQE of the transport with the longest headers.
        let payload = get(cmd_hca_cap::max_wqe_sz_sq)
            .min(LONGEST_REQUEST)
            .saturating_sub(30 + MAX_INLINE_HEADERS as u32);
        let scatter_list = get(cmd_hca_cap::max_wqe_sz_rq).saturating_sub(16);
        let reads =
            limit(cmd_hca_cap::log_max_ra_req_qp).min(limit(cmd_hca_cap::log_max_ra_res_qp));
        DeviceAttributes {
            name: self.base.name,
            ports: 1,
            // The driver and the firmware use a few QPs themselves.
            max_qp: limit(cmd_hca_cap::log_max_qp).min(MAX_QUEUES as u32).saturating_sub(8),
            max_queue_depth: limit(cmd_hca_cap::log_max_qp_sz).min(1 << 15),
            max_sge: (payload.min(scatter_list) / 16).min(MAX_SGE as u32),
            max_inline: payload.saturating_sub(4),
            max_cqe: limit(cmd_hca_cap::log_max_cq_sz).min(MAX_CQ_SIZE) - 1,
            max_outstanding_reads: reads.min(128) as u8,
            completion_vectors: 1,
        }
    }

    pub fn port(&self) -> Result<PortAttributes> {
        match &self.link {
            Link::Ethernet(port) => self.ethernet_attributes(port),
            Link::InfiniBand(_) => self.infiniband_attributes(),
        }
    }

    /// Waits for the port to become active for the first time, and returns whether this call saw it
    /// happen. `pause` passes the time until a deadline.
    pub fn await_link(&self, pause: impl Fn(Cycles)) -> Result<bool> {
        if self.link_was_up.load(Relaxed) {
            return Ok(false);
        }
        let deadline = self.platform.after(LINK_TIMEOUT);
        let mut settled = 0;
        loop {
            let is_active = self.port()?.active;
            let now = self.platform.now();
            match is_active {
                true if now >= settled => break,
                true => {}
                false if now < deadline => settled = self.platform.after(LINK_SETTLING),
                false if self.capabilities.is_ethernet() => {
                    return Err(Error::LinkDown(self.base.name));
                }
                false => {
                    return Err(Error::Invalid(
                        "the InfiniBand port is not active after 120 s; check the cable, and that a subnet manager runs",
                    ));
                }
            }
            pause(self.platform.after(LINK_INTERVAL));
        }
        self.link_was_up.store(true, Relaxed);
        self.firmware().forget_port_events();
        Ok(true)
    }
}
