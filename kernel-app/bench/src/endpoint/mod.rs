//! One side's verbs objects.

mod connect;
mod managed;
mod settings;

use alloc::vec::Vec;
use core::cell::Cell;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    Access, AddressHandle, Buffer, CompletionChannel, CompletionQueue, Context, Destination,
    Device, MemoryRegion, Notify, ProtectionDomain, QpConfig, QueuePair, QueueSize, RemoteAddress,
    SharedReceiveQueue, Transition, Transport, reserved,
};

pub use self::settings::{Settings, choose_gid, choose_port};
use crate::failure::Result;
use crate::layout::{Geometry, HUGE_PAGE, Layout};
use crate::options::{Connection, Options};
use crate::program::Verb;

const QKEY: u32 = 0x1111_1111;

/// One stream of messages: a block of memory, the QP of the same index, and their counterparts.
pub struct Lane {
    region: usize,
    /// Where the block starts in the region.
    pub start: usize,
    pub remote: RemoteAddress,
    pub destination: Destination,
}

pub struct Endpoint<D: Device> {
    pub context: Context<D>,
    pub layout: Layout,
    pub inline: u32,
    pub lanes: Vec<Lane>,
    /// One for each lane. Two-way XRC has as many again, which receive.
    pub qps: Vec<QueuePair<D>>,
    pub srq: Option<SharedReceiveQueue<D>>,
    /// Takes every completion, so that one poll serves both directions.
    pub cq: CompletionQueue<D>,
    channel: Option<CompletionChannel<D>>,
    armed: Cell<bool>,
    regions: Vec<MemoryRegion<D>>,
    address_handle: Option<AddressHandle<D>>,
    pd: ProtectionDomain<D>,
}

fn access(options: &Options) -> Access {
    let verb = match options.program.verb {
        Verb::Write => Access::REMOTE_WRITE,
        Verb::Read => Access::REMOTE_READ,
        Verb::Atomic => Access::REMOTE_ATOMIC,
        Verb::Send | Verb::RawEthernet => Access::empty(),
    };
    let credits = if options.credits { Access::REMOTE_WRITE } else { Access::empty() };
    Access::LOCAL_WRITE | verb | credits
}

fn transport(options: &Options, index: u32) -> Transport {
    let xrc_sends =
        if options.qps_per_lane() == 2 { index < options.qps } else { options.is_client };
    match options.connection {
        Connection::Rc => Transport::Rc,
        Connection::Uc => Transport::Uc,
        Connection::Ud => Transport::Ud,
        Connection::Raw => Transport::RawPacket,
        Connection::Xrc if xrc_sends => Transport::XrcSend,
        Connection::Xrc => Transport::XrcReceive,
    }
}

/// Takes a QP from any state to INIT.
fn initialise<D: Device>(qp: &QueuePair<D>, options: &Options) -> Result<()> {
    let qkey = if options.cm_data { ibv_hermit_cm::UDP_QKEY } else { QKEY };
    qp.modify(Transition::Reset)?;
    Ok(qp.modify(Transition::Init { port: options.port, access: access(options), qkey })?)
}

impl<D: Device> Endpoint<D> {
    /// Creates everything, with the QPs in INIT.
    pub fn new(
        context: &Context<D>,
        options: &Options,
        settings: &Settings,
        geometry: Geometry,
    ) -> Result<Self> {
        let (pd, layout) = (context.create_pd()?, Layout::new(options, geometry));
        let (region_count, region_len) = layout.regions(options);
        let mut regions = reserved(region_count)?;
        for _ in 0..region_count {
            let alignment =
                if options.huge_pages { HUGE_PAGE } else { geometry.cycle_buffer as usize };
            regions.push(pd.register(Buffer::aligned(region_len, alignment)?, access(options))?);
            context.progress();
        }
        let mut lanes = reserved(options.qps as usize)?;
        lanes.extend((0..options.qps as usize).map(|index| {
            let (region, block) = if options.region_per_qp { (index, 0) } else { (0, index) };
            Lane {
                region,
                start: block * layout.block_len,
                remote: RemoteAddress::default(),
                destination: Destination::Implied,
            }
        }));

        // An error flushes even the unsignalled requests, and must not overflow the queue.
        let send_depth = if options.sends() { options.send_queue_depth() } else { 1 };
        let receive_depth = if options.uses_receives() && options.is_target() {
            options.receives_per_qp()
        } else {
            0
        };
        let entries = options.qps * (send_depth + receive_depth);
        let channel = options.events.then(|| context.create_channel()).transpose()?;
        let cq = match &channel {
            Some(channel) => channel.create_cq(entries, options.vector)?,
            None => context.create_cq(entries)?,
        };
        let xrc_domain = (options.connection == Connection::Xrc)
            .then(|| context.create_xrc_domain())
            .transpose()?;
        let shared = QueueSize::new((options.qps * receive_depth).max(1));
        let srq = match &xrc_domain {
            Some(domain) => Some(pd.create_xrc_srq(shared, domain, &cq)?),
            None => {
                (options.srq && receive_depth > 0).then(|| pd.create_srq(shared)).transpose()?
            }
        };

        let qp_count = options.qps * options.qps_per_lane();
        let mut qps = reserved(qp_count as usize)?;
        for index in 0..qp_count {
            let mut config = QpConfig::new(transport(options, index), &cq, send_depth);
            config.receive = QueueSize::new(receive_depth);
            config.max_inline = settings.inline.max(if options.credits { 8 } else { 0 });
            config.srq = srq.as_ref().filter(|_| xrc_domain.is_none());
            config.xrc_domain = xrc_domain.as_ref();
            let qp = pd.create_qp(&config)?;
            initialise(&qp, options)?;
            qps.push(qp);
        }
        let (context, inline, armed) = (context.clone(), settings.inline, Cell::new(false));
        Ok(Self {
            context,
            layout,
            inline,
            lanes,
            qps,
            srq,
            cq,
            channel,
            armed,
            regions,
            address_handle: None,
            pd,
        })
    }

    /// Every lane leads to the same peer, so one handle serves them all.
    fn address(&mut self, path: &ibv_hermit::Path) -> Result<&AddressHandle<D>> {
        Ok(match &mut self.address_handle {
            Some(handle) => handle,
            empty => empty.insert(self.pd.create_ah(path)?),
        })
    }

    #[inline]
    pub fn region(&self, lane: usize) -> &MemoryRegion<D> {
        &self.regions[self.lanes[lane].region]
    }

    /// Where a lane's target area starts in its region.
    #[inline]
    pub fn target_start(&self, lane: usize) -> usize {
        self.lanes[lane].start + self.layout.target_offset
    }

    #[inline]
    pub fn now(&self) -> Cycles {
        self.context.device().now()
    }

    /// Passes time until a completion may have come, or with `for_memory` a remote write too.
    #[inline]
    pub fn wait(&self, deadline: Cycles, for_memory: bool) -> Result<()> {
        match &self.channel {
            Some(_) if for_memory => self.context.idle(deadline),
            // The caller polls once more, for what came before the queue was armed.
            Some(_) if !self.armed.replace(true) => self.cq.request_notify(Notify::Any)?,
            Some(channel) => self.armed.set(channel.wait(deadline).is_none()),
            None => self.context.idle(deadline),
        }
        Ok(())
    }
}
