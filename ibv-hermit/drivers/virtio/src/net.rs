//! The network card: pairs of one queue in and one queue out, with no offloads.

use alloc::sync::Arc;
use alloc::vec::Vec;

use ibv_hermit::Mac;
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic, max_frame_len, send_buffer_len};
use ibv_hermit_hal::pci::{PciFunction, Registers};

use crate::VirtioError;
use crate::control::ControlQueue;
use crate::queue::Queue;
use crate::transport::{Doorbell, Transport};

const HAS_MTU: u64 = 1 << 3;
const HAS_MAC: u64 = 1 << 5;
const HAS_STATUS: u64 = 1 << 16;
const HAS_CONTROL_QUEUE: u64 = 1 << 17;
const HAS_SEVERAL_PAIRS: u64 = 1 << 22;
const STATUS_REGISTER: usize = 6;
const PAIRS_REGISTER: usize = 8;
const MTU_REGISTER: usize = 10;
const LINK_UP: u16 = 1;

/// The length of the virtio-net header before every frame. Without offloads it is all zeros.
const HEADER_LEN: usize = 12;
const DEFAULT_MTU: u16 = 1500;
const MAX_MTU: u16 = 9600;

/// One pair of queues of a virtio network card. The card sets no filter, so it receives every frame
/// on its link.
pub struct VirtioNet {
    incoming: Queue,
    incoming_doorbell: Doorbell,
    outgoing: Queue,
    outgoing_doorbell: Doorbell,
    /// Outgoing buffers that the card does not have. The last is the next to be used.
    free: Vec<u16>,
    mac: Mac,
    mtu: u16,
    status: Option<Registers>,
    /// The card runs until the last of its pairs is dropped.
    _transport: Arc<Transport>,
}

impl VirtioNet {
    /// Starts the card. Its MTU is the one that the hypervisor announces, up to 9600, or else 1500.
    pub fn new(function: &impl PciFunction, platform: &impl Platform) -> Result<Self, VirtioError> {
        Self::with_pairs(function, platform, 1).map(|mut pairs| pairs.remove(0))
    }

    /// Starts the card with `count` pairs of queues. Each has the MSI-X entry of its index, and the
    /// caller enables all but the first.
    pub fn with_pairs(
        function: &impl PciFunction,
        platform: &impl Platform,
        count: u16,
    ) -> Result<Vec<Self>, VirtioError> {
        let several = if count > 1 { HAS_CONTROL_QUEUE | HAS_SEVERAL_PAIRS } else { 0 };
        let wanted = HAS_MAC | HAS_MTU | HAS_STATUS | several;
        let transport = Arc::new(Transport::open(function, platform, wanted)?);
        Self::start(&transport, platform, count).inspect_err(|_| transport.give_up())
    }

    fn start(
        transport: &Arc<Transport>,
        platform: &impl Platform,
        count: u16,
    ) -> Result<Vec<Self>, VirtioError> {
        let has_several = transport.features & HAS_SEVERAL_PAIRS != 0
            && transport.device.size() >= PAIRS_REGISTER + 2;
        let most = if has_several { transport.device.read(PAIRS_REGISTER) } else { 1 };
        if count > most {
            return Err(VirtioError::TooFewPairs { wanted: count, most });
        }
        let pairs = (0..count).map(|pair| Self::create_pair(transport, platform, pair));
        let mut pairs = pairs.collect::<Result<Vec<_>, _>>()?;
        let control = has_several.then(|| ControlQueue::new(transport, platform, most));
        let control = control.transpose()?;
        transport.start();
        pairs.iter_mut().for_each(Self::flush);
        control.map_or(Ok(()), |control| control.use_pairs(count, platform)).map(|()| pairs)
    }

    fn create_pair(
        transport: &Arc<Transport>,
        platform: &impl Platform,
        pair: u16,
    ) -> Result<Self, VirtioError> {
        let registers = transport.device;
        let has = |feature, register_end| {
            transport.features & feature != 0 && registers.size() >= register_end
        };
        if !has(HAS_MAC, STATUS_REGISTER) {
            return Err(VirtioError::Faulty("has no MAC address"));
        }
        let mac = Mac(transport.read_config(|it| core::array::from_fn(|index| it.read(index)))?);
        let link_mtu =
            if has(HAS_MTU, MTU_REGISTER + 2) { registers.read(MTU_REGISTER) } else { DEFAULT_MTU };
        let mtu = link_mtu.min(MAX_MTU);
        let status = has(HAS_STATUS, STATUS_REGISTER + 2).then_some(registers);

        // A driver that accepts the device's MTU must be able to receive frames of that size.
        let receive_len = HEADER_LEN + max_frame_len(link_mtu);
        let (mut incoming, incoming_doorbell) =
            transport.create_queue((2 * pair, pair), platform, receive_len, true)?;
        let (outgoing, outgoing_doorbell) = transport.create_queue(
            (2 * pair + 1, pair),
            platform,
            HEADER_LEN + send_buffer_len(mtu),
            false,
        )?;
        (0..incoming.size()).for_each(|id| incoming.offer(id, receive_len));
        let free = (0..outgoing.size()).collect();
        Ok(Self {
            incoming,
            incoming_doorbell,
            outgoing,
            outgoing_doorbell,
            free,
            mac,
            mtu,
            status,
            _transport: transport.clone(),
        })
    }

    fn reclaim(&mut self) {
        while let Some((id, _)) = self.outgoing.take() {
            self.free.push(id);
        }
    }
}

impl FrameSink for VirtioNet {
    #[inline(always)]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.free.is_empty() {
            self.reclaim();
        }
        Some(&mut self.outgoing.buffer(*self.free.last()?)[HEADER_LEN..])
    }

    #[inline(always)]
    fn commit(&mut self, len: usize) {
        let id = self.free.pop().expect("a buffer was handed out");
        self.outgoing.offer(id, HEADER_LEN + len);
    }
}

impl Nic for VirtioNet {
    fn mac(&self) -> Mac {
        self.mac
    }

    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn link_up(&self) -> bool {
        self.status.is_none_or(|registers| registers.read::<u16>(STATUS_REGISTER) & LINK_UP != 0)
    }

    #[inline(always)]
    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        let (id, len) = self.incoming.take()?;
        let result = consume(self.incoming.buffer(id).get_mut(HEADER_LEN..len).unwrap_or_default());
        self.incoming.offer(id, self.incoming.buffer_len());
        Some(result)
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.outgoing.publish() {
            self.outgoing_doorbell.ring();
        }
        if self.incoming.publish() {
            self.incoming_doorbell.ring();
        }
    }

    fn drained(&mut self) -> bool {
        self.reclaim();
        self.outgoing.outstanding() == 0
    }

    #[inline]
    fn arm(&mut self, for_room: bool) -> bool {
        // Reclaiming just before a halt adds no latency, and keeps the same few buffers in the
        // cache.
        self.reclaim();
        // Waking at half a ring keeps the card busy, at one interrupt for many frames.
        let half = self.outgoing.size().div_ceil(2);
        let waits_for_room = |card: &mut Self| card.free.is_empty() && card.outgoing.arm(half);
        (!for_room || waits_for_room(self)) && self.incoming.arm(1)
    }

    fn disarm(&mut self) {
        self.incoming.disarm();
    }

    /// Nothing to do: the next driver begins with a reset.
    fn shut_down(&mut self) {}
}
