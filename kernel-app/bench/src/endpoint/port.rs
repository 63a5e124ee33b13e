//! The objects that all QPs of one port, or of one thread, share.

use alloc::collections::btree_map::{BTreeMap, Entry};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    AddressHandle, CompletionChannel, CompletionQueue, Context, Device, Features, Notify, Path,
    ProtectionDomain, QpConfig, QueuePair, QueueSize, SharedReceiveQueue, Transport, XrcDomain,
};

use super::Settings;
use crate::failure::Result;
use crate::options::{Connection, Options};

/// The verbs objects of one port, or of one thread on a port. Each may be on a device of its own, so
/// they share no objects.
pub struct Port<D: Device> {
    pub context: Context<D>,
    pub srq: Option<SharedReceiveQueue<D>>,
    /// The one CQ for sends and receives, so that one poll serves both directions.
    pub cq: CompletionQueue<D>,
    channel: Option<CompletionChannel<D>>,
    armed: AtomicBool,
    give_way: Option<fn()>,
    xrc_domain: Option<XrcDomain<D>>,
    /// Address handles, keyed by flow label.
    address_handles: BTreeMap<u32, AddressHandle<D>>,
    pub pd: ProtectionDomain<D>,
}

/// The depths of each QP's send queue and receive queue.
fn depths(options: &Options) -> (u32, u32) {
    let receives = options.uses_receives() && options.is_target();
    (
        if options.sends() { options.send_queue_depth() } else { 1 },
        if receives { options.receives_per_qp() } else { 0 },
    )
}

impl<D: Device> Port<D> {
    pub fn new(context: &Context<D>, options: &Options) -> Result<Self> {
        let pd = context.create_pd()?;
        let (send_depth, receive_depth) = depths(options);
        // An error flushes even the unsignalled requests, and must not overflow the queue.
        let entries = options.lanes_per_cq() * (send_depth + receive_depth);
        let channel = options.events.then(|| context.create_channel()).transpose()?;
        let cq = match &channel {
            Some(channel) => channel.create_cq(entries, options.vector)?,
            None => context.create_cq(entries)?,
        };
        let xrc_domain = (options.connection == Connection::Xrc)
            .then(|| context.create_xrc_domain())
            .transpose()?;
        let shared = QueueSize::new((options.lanes_per_cq() * receive_depth).max(1));
        let has_dc_target = options.connection == Connection::Dc
            && (!options.is_client || options.qps_per_lane() == 2);
        let srq = match &xrc_domain {
            Some(domain) => Some(pd.create_xrc_srq(shared, domain, &cq)?),
            None if has_dc_target || (options.srq && receive_depth > 0) => {
                Some(pd.create_srq(shared)?)
            }
            None => None,
        };
        let context = context.clone();
        let armed = false.into();
        Ok(Self {
            context,
            give_way: options.give_way,
            srq,
            cq,
            channel,
            armed,
            xrc_domain,
            address_handles: BTreeMap::new(),
            pd,
        })
    }

    pub fn create_qp(
        &self,
        transport: Transport,
        options: &Options,
        settings: &Settings,
    ) -> Result<QueuePair<D>> {
        let (send_depth, receive_depth) = depths(options);
        let mut config = QpConfig::new(transport, &self.cq, send_depth);
        config.max_inline = settings.inline.max(if options.credits { 8 } else { 0 });
        config.xrc_domain = self.xrc_domain.as_ref();
        config.features.set(Features::MASKED_ATOMICS, options.atomic_mask.is_some());
        config.receive = QueueSize::new(0);
        if transport != Transport::DcInitiator {
            config.receive = QueueSize::new(receive_depth);
            config.srq = self.srq.as_ref().filter(|_| self.xrc_domain.is_none());
        }
        Ok(self.pd.create_qp(&config)?)
    }

    /// Every lane of a port leads to the same peer, so those with one flow label share a handle.
    pub fn address(&mut self, path: &Path) -> Result<&AddressHandle<D>> {
        Ok(match self.address_handles.entry(path.flow_label) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.pd.create_ah(path)?),
        })
    }

    #[inline]
    pub fn wait(&self, deadline: Cycles, for_memory: bool) -> Result<()> {
        match &self.channel {
            Some(_) if for_memory => self.context.idle(deadline),
            // The caller polls once more, for completions that arrived before the CQ was armed.
            Some(_) if !self.armed.swap(true, Relaxed) => self.cq.request_notify(Notify::Any)?,
            Some(channel) => self.armed.store(channel.wait(deadline).is_none(), Relaxed),
            None if let Some(give_way) = self.give_way => give_way(),
            None => self.context.idle(deadline),
        }
        Ok(())
    }
}
