//! One side's verbs objects.

mod connect;
mod managed;
mod port;
mod settings;
mod share;

use alloc::format;
use alloc::vec::Vec;

use ibv_hermit::fallible::reserved;
use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    Access, AsyncEvent, Buffer, Context, Destination, Device, Membership, MemoryRegion, QueuePair,
    RemoteAddress, Sge, Transition, Transport,
};

use self::port::Port;
pub use self::settings::Settings;
pub use self::share::Share;
use crate::failure::{Failure, Result};
use crate::layout::{Geometry, HUGE_PAGE, Layout};
use crate::options::{Connection, Options};
use crate::program::Verb;
use crate::watchdog::fatal_event;

const QKEY: u32 = 0x1111_1111;

/// One stream of messages: a block of memory, the QP of the same index, and their counterparts.
pub struct Lane {
    region: usize,
    /// Where the block starts in the region.
    pub start: usize,
    /// The local key of what it sends or reads.
    key: u32,
    pub remote: RemoteAddress,
    pub destination: Destination,
}

pub struct Endpoint<D: Device> {
    pub context: Context<D>,
    pub layout: Layout,
    pub inline: u32,
    pub lanes: Vec<Lane>,
    membership: Option<Membership<D>>,
    /// One for each lane. Two-way XRC and DC have as many again, which receive.
    pub qps: Vec<QueuePair<D>>,
    regions: Vec<MemoryRegion<D>>,
    pub first: Port<D>,
    /// That of the second port, or one for each further thread.
    others: Vec<Port<D>>,
    lanes_per_cq: usize,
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

fn transport(options: &Options, index: usize) -> Transport {
    let sends =
        if options.qps_per_lane() == 2 { index < options.qps as usize } else { options.is_client };
    match options.connection {
        Connection::Rc => Transport::Rc,
        Connection::Uc => Transport::Uc,
        Connection::Ud => Transport::Ud,
        Connection::Raw => Transport::RawPacket,
        Connection::Xrc if sends => Transport::XrcSend,
        Connection::Xrc => Transport::XrcReceive,
        Connection::Dc if sends => Transport::DcInitiator,
        Connection::Dc => Transport::DcTarget,
    }
}

/// Takes a QP from any state to INIT.
fn initialise<D: Device>(qp: &QueuePair<D>, options: &Options, port: u8) -> Result<()> {
    let qkey = if options.cm_data { ibv_hermit_cm::UDP_QKEY } else { QKEY };
    qp.modify(Transition::Reset)?;
    Ok(qp.modify(Transition::Init { port, access: access(options), qkey })?)
}

impl<D: Device> Endpoint<D> {
    /// Creates everything, with the QPs in INIT. `others` has the device of the second port, or that
    /// of each further thread.
    pub fn new(
        context: &Context<D>,
        others: &[Context<D>],
        options: &Options,
        settings: &Settings,
        geometry: Geometry,
    ) -> Result<Self> {
        let layout = Layout::new(options, geometry);
        let lane_count = options.qps as usize;
        let (region_count, region_len) = layout.regions(options);
        let qp_count = lane_count * options.qps_per_lane() as usize;
        let mut this = Self {
            context: context.clone(),
            layout,
            inline: settings.inline,
            lanes: reserved(lane_count)?,
            membership: None,
            qps: reserved(qp_count)?,
            regions: reserved(region_count)?,
            first: Port::new(context, options)?,
            others: others.iter().map(|it| Port::new(it, options)).collect::<Result<_>>()?,
            lanes_per_cq: options.lanes_per_cq() as usize,
        };

        let blocks = lane_count / region_count;
        let alignment = if options.huge_pages { HUGE_PAGE } else { geometry.cycle_buffer as usize };
        let ordering =
            if options.is_relaxed() { Access::RELAXED_ORDERING } else { Access::empty() };
        for region in 0..region_count {
            let buffer = Buffer::aligned(region_len, alignment)?;
            this.regions
                .push(this.port(region * blocks).pd.register(buffer, access(options) | ordering)?);
            this.progress();
        }
        for index in 0..lane_count {
            let region = index / blocks;
            let key =
                match options.null_region {
                    true => this.port(index).pd.null_key().map_err(|lack| {
                        Failure::Usage(format!("{lack}; leave out --use-null-mr"))
                    })?,
                    false => this.regions[region].keys().local,
                };
            this.lanes.push(Lane {
                region,
                start: index % blocks * layout.block_len,
                key,
                remote: RemoteAddress::default(),
                destination: Destination::Implied,
            });
        }
        for index in 0..qp_count {
            let lane = index % lane_count;
            let transport = transport(options, index);
            let qp = this.port(lane).create_qp(transport, options, settings)?;
            initialise(&qp, options, settings.source(options, lane).port)?;
            // A DC target has no path of its own to limit.
            if let Some(limit) =
                options.device_rate_limit().filter(|_| transport != Transport::DcTarget)
            {
                qp.limit_rate(limit)?;
            }
            this.qps.push(qp);
        }
        this.membership =
            options.joined_group().map(|group| this.qps[0].join(group, 0)).transpose()?;
        Ok(this)
    }

    /// Which port or thread a lane belongs to, counted from 0.
    #[inline]
    pub fn port_index(&self, lane: usize) -> usize {
        lane / self.lanes_per_cq
    }

    #[inline]
    pub fn port(&self, lane: usize) -> &Port<D> {
        if lane < self.lanes_per_cq { &self.first } else { &self.others[self.port_index(lane) - 1] }
    }

    pub fn context_of_thread(&self, thread: usize) -> &Context<D> {
        &self.port(thread * self.lanes_per_cq).context
    }

    fn port_mut(&mut self, lane: usize) -> &mut Port<D> {
        self.port_index(lane)
            .checked_sub(1)
            .map_or(&mut self.first, |index| &mut self.others[index])
    }

    pub fn async_event(&self) -> Option<AsyncEvent> {
        let others = || self.others.iter().find_map(|port| fatal_event(&port.context));
        fatal_event(&self.context).or_else(others)
    }

    /// Lets the devices answer the peer. Call it regularly during long computations.
    pub fn progress(&self) {
        self.context.progress();
        self.others.iter().for_each(|port| port.context.progress());
    }

    #[inline]
    pub fn region(&self, lane: usize) -> &MemoryRegion<D> {
        &self.regions[self.lanes[lane].region]
    }

    /// The payload of a lane's message, at `start` in its region.
    #[inline]
    pub fn source(&self, lane: usize, start: usize, len: u32) -> Sge {
        Sge { key: self.lanes[lane].key, ..self.region(lane).sge(start, len) }
    }

    /// Where a lane's target area starts in its region.
    #[inline]
    pub fn target_start(&self, lane: usize) -> usize {
        self.lanes[lane].start + self.layout.target_offset
    }

    #[inline]
    pub fn now(&self) -> Cycles {
        self.context.now()
    }
}
