//! The control messages of a vhost-user port. Each port has a thread for them, so that a QEMU that
//! stops in the middle of one holds up nobody else.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::net::{RecvFlags, recv};
use vhost::VhostUserMemoryRegionBase;
use vhost::vhost_user::message::{
    FrontendReq, VhostTransferStateDirection, VhostTransferStatePhase, VhostUserConfigFlags,
    VhostUserInflight, VhostUserLog, VhostUserMemoryRegion, VhostUserShMemConfig,
    VhostUserSharedMsg, VhostUserSingleMemoryRegion, VhostUserVringAddrFlags, VhostUserVringState,
};
use vhost::vhost_user::{
    BackendReqHandler, Error, GpuBackend, Result, VhostUserBackendReqHandlerMut,
    VhostUserProtocolFeatures,
};
use virtio_queue::{Queue, QueueState};
use vm_memory::{GuestAddress, GuestMemoryMmap, GuestRegionMmap};

use super::Switch;
use super::card::Card;
use super::ring::Ring;
use crate::PortId;

const NET_MULTIQUEUE: u64 = 1 << 22;
const INDIRECT_DESCRIPTORS: u64 = 1 << 28;
const EVENT_INDEX: u64 = 1 << 29;
const PROTOCOL_FEATURES: u64 = 1 << 30;
const VERSION_1: u64 = 1 << 32;
/// In a message's flags: the protocol's version, that it is a reply, and that it wants one.
const VERSION: u32 = 1;
const IS_REPLY: u32 = 1 << 2;
const NEEDS_REPLY: u32 = 1 << 3;

/// Handles the next request if it is `SET_VRING_ENABLE`, and returns whether it was. QEMU sends that
/// before it has set any feature, and the `vhost` crate would then refuse it.
fn take_enable_request(mut socket: &UnixStream, control: &Mutex<Control>) -> Result<bool> {
    let request = u32::from(FrontendReq::SET_VRING_ENABLE);
    let mut start = [0; 4];
    let peeked = recv(socket, &mut start, RecvFlags::PEEK | RecvFlags::WAITALL);
    if peeked.is_err() || start != request.to_ne_bytes() {
        return Ok(false);
    }
    let mut message = [[0; 4]; 5];
    socket.read_exact(message.as_flattened_mut()).map_err(Error::SocketBroken)?;
    let [_, flags, 8, index, value] = message.map(u32::from_ne_bytes) else {
        return Err(Error::InvalidMessage);
    };
    control.lock().expect("only this thread takes it").set_vring_enable(index, value != 0)?;
    if flags & NEEDS_REPLY != 0 {
        let success = [request, VERSION | IS_REPLY, 8, 0, 0].map(u32::to_ne_bytes);
        socket.write_all(success.as_flattened()).map_err(Error::SocketBroken)?;
    }
    Ok(true)
}

/// Adds a port, which lasts until QEMU closes the socket.
pub fn serve(socket: UnixStream, switch: Switch) -> io::Result<()> {
    let port = switch.ask(|forwarder| Ok(forwarder.add_card()))?;
    let layouts = [QueueState::default(); _];
    let control = Control { switch: switch.clone(), port, features: 0, regions: vec![], layouts };
    let control = Arc::new(Mutex::new(control));
    let mut handler = BackendReqHandler::from_stream(socket.try_clone()?, control.clone());
    let handle = move || {
        if take_enable_request(&socket, &control)? { Ok(()) } else { handler.handle_request() }
    };
    let serve = move || {
        let error = std::iter::repeat_with(handle).find_map(Result::err);
        let error = error.filter(|it| !matches!(it, Error::Disconnected | Error::SocketBroken(_)));
        switch.ask(move |forwarder| {
            forwarder.remove_card(port)?;
            if let Some(error) = error {
                (forwarder.complain)(format!("a guest does not speak vhost-user: {error}"));
            }
            Ok(())
        })
    };
    thread::Builder::new().name("vhost-user".into()).spawn(serve).map(drop)
}

struct Control {
    switch: Switch,
    port: PortId,
    features: u64,
    regions: Vec<VhostUserMemoryRegion>,
    /// Where each virtqueue lies, for when it starts.
    layouts: [QueueState; 2 * Card::MAX_PAIRS],
}

impl Control {
    fn layout(&mut self, index: u32) -> Result<&mut QueueState> {
        self.layouts.get_mut(index as usize).ok_or(Error::InvalidParam)
    }

    /// Translates an address of QEMU's own process.
    fn guest_address(&self, address: u64) -> Result<u64> {
        let translate = |region: &VhostUserMemoryRegion| {
            let offset = address.checked_sub(region.user_addr)?;
            (offset < region.memory_size).then(|| region.guest_phys_addr + offset)
        };
        self.regions.iter().find_map(translate).ok_or(Error::InvalidParam)
    }

    fn with_card(&self, change: impl FnOnce(&mut Card) + Send + 'static) -> Result<()> {
        let port = self.port;
        let changed = self.switch.ask(move |forwarder| {
            change(forwarder.card(port));
            Ok(())
        });
        changed.map_err(Error::ReqHandlerError)
    }
}

/// The requests that belong to features which the switch does not offer.
macro_rules! refuse {
    ($(fn $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $(_: $argument),*) -> Result<$result> {
            Err(Error::InvalidOperation(stringify!($name)))
        })*
    };
}

impl VhostUserBackendReqHandlerMut for Control {
    fn set_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn get_features(&mut self) -> Result<u64> {
        Ok(NET_MULTIQUEUE | INDIRECT_DESCRIPTORS | EVENT_INDEX | PROTOCOL_FEATURES | VERSION_1)
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        self.features = features;
        Ok(())
    }

    fn get_protocol_features(&mut self) -> Result<VhostUserProtocolFeatures> {
        Ok(VhostUserProtocolFeatures::MQ)
    }

    fn set_protocol_features(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn get_queue_num(&mut self) -> Result<u64> {
        Ok(Card::MAX_PAIRS as u64)
    }

    fn set_mem_table(
        &mut self,
        regions: &[VhostUserMemoryRegion],
        files: Vec<File>,
        _: Option<bool>,
    ) -> Result<Option<Vec<VhostUserMemoryRegionBase>>> {
        let map = |(region, file): (&VhostUserMemoryRegion, File)| {
            let start = GuestAddress(region.guest_phys_addr);
            GuestRegionMmap::new(region.mmap_region(file)?, start).ok_or(Error::InvalidParam)
        };
        let mapped = regions.iter().zip(files).map(map).collect::<Result<_>>()?;
        let memory = GuestMemoryMmap::from_regions(mapped).map_err(|_| Error::InvalidParam)?;
        self.regions = regions.into();
        self.with_card(|card| card.memory = memory).map(|()| None)
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        self.layout(index)?.size = size.try_into().map_err(|_| Error::InvalidParam)?;
        Ok(())
    }

    fn set_vring_addr(
        &mut self,
        index: u32,
        _: VhostUserVringAddrFlags,
        descriptors: u64,
        used: u64,
        available: u64,
        _log: u64,
    ) -> Result<()> {
        self.layout(index)?.desc_table = self.guest_address(descriptors)?;
        self.layout(index)?.used_ring = self.guest_address(used)?;
        self.layout(index)?.avail_ring = self.guest_address(available)?;
        Ok(())
    }

    fn set_vring_base(&mut self, index: u32, position: u32) -> Result<()> {
        self.layout(index)?.next_avail = position as u16;
        Ok(())
    }

    /// Starts the queue.
    fn set_vring_kick(&mut self, index: u8, doorbell: Option<File>) -> Result<()> {
        let doorbell = doorbell.ok_or(Error::InvalidParam)?;
        let state = QueueState {
            max_size: Card::MAX_RING_SIZE,
            event_idx_enabled: self.features & EVENT_INDEX != 0,
            ready: true,
            ..*self.layout(index.into())?
        };
        // A legacy driver has a shorter header before its frames.
        let is_modern = self.features & VERSION_1 != 0;
        let port = self.port;
        let started = self.switch.ask(move |forwarder| {
            let card = forwarder.card(port);
            let ring = match Queue::try_from(state) {
                Ok(queue) if is_modern => Ring::new(queue, doorbell, &card.memory),
                Ok(_) => Err(io::Error::other("its driver is older than virtio 1.0")),
                Err(error) => Err(io::Error::other(format!("its ring is misplaced: {error}"))),
            };
            let ring = ring.map_err(|fault| card.cut_off(fault)).ok();
            ring.map_or(Ok(()), |ring| forwarder.start_ring(port, index.into(), ring))
        });
        started.map_err(Error::ReqHandlerError)
    }

    /// Stops the queue.
    fn get_vring_base(&mut self, index: u32) -> Result<VhostUserVringState> {
        let start = self.layout(index)?.next_avail;
        let port = self.port;
        let stopped = self.switch.ask(move |forwarder| forwarder.stop_ring(port, index as usize));
        let position = stopped.map_err(Error::ReqHandlerError)?.unwrap_or(start);
        Ok(VhostUserVringState::new(index, position.into()))
    }

    fn set_vring_call(&mut self, index: u8, interrupt: Option<File>) -> Result<()> {
        self.layout(index.into())?;
        self.with_card(move |card| card.slot(index.into()).interrupt = interrupt)
    }

    /// Faults are reported by the launcher, not through QEMU.
    fn set_vring_err(&mut self, _: u8, _: Option<File>) -> Result<()> {
        Ok(())
    }

    fn set_vring_enable(&mut self, index: u32, is_enabled: bool) -> Result<()> {
        self.layout(index)?;
        self.with_card(move |card| card.slot(index as usize).is_enabled = is_enabled)
    }

    refuse! {
        fn reset_owner() -> ();
        fn reset_device() -> ();
        fn get_config(u32, u32, VhostUserConfigFlags) -> Vec<u8>;
        fn set_config(u32, &[u8], VhostUserConfigFlags) -> ();
        fn set_gpu_socket(GpuBackend) -> ();
        fn get_shared_object(VhostUserSharedMsg) -> File;
        fn get_inflight_fd(&VhostUserInflight) -> (VhostUserInflight, File);
        fn set_inflight_fd(&VhostUserInflight, File) -> ();
        fn get_max_mem_slots() -> u64;
        fn add_mem_region(&VhostUserSingleMemoryRegion, File, Option<bool>) -> Option<VhostUserMemoryRegionBase>;
        fn remove_mem_region(&VhostUserSingleMemoryRegion) -> ();
        fn set_device_state_fd(VhostTransferStateDirection, VhostTransferStatePhase, File) -> Option<File>;
        fn check_device_state() -> ();
        fn get_shmem_config() -> VhostUserShMemConfig;
        fn set_log_base(&VhostUserLog, File) -> ();
    }
}
