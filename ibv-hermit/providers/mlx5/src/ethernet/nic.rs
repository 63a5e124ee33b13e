//! The card as a plain network card, for ARP, DHCP and TCP.

use alloc::sync::Arc;

use ibv_hermit::{FlowMatch, Mac, Result};
use ibv_hermit_hal::ethernet::{FrameSink, Nic, send_buffer_len};

use super::flows::receiver;
use crate::Bus;
use crate::hca::Hca;
use crate::ip_queue::{IpQueue, forward_to_queue};
use crate::queues::{MAX_INLINE_HEADERS, Service};

/// The minimum frame length, without the FCS. The driver pads, because not every card does.
const SHORTEST_FRAME: usize = 60;

/// An Ethernet queue that receives the non-RoCE frames sent to the port's MAC address or to its
/// multicast groups. Dropping the queue shuts the card down.
pub struct EthernetQueue<B: Bus> {
    queue: IpQueue<B>,
    mac: Mac,
    mtu: u16,
    inline_headers: usize,
}

impl<B: Bus> EthernetQueue<B> {
    pub(crate) fn new(hca: Arc<Hca<B>>) -> Result<Self> {
        let port = hca.ethernet()?;
        let queue = IpQueue::new(hca.clone(), Service::Raw, send_buffer_len(port.mtu), 0)?;
        let (_, tir) = receiver(&queue.own.qp)?;
        port.own_receiver.call_once(|| tir);
        hca.create_own_flow(&FlowMatch {
            destination_mac: Some(port.mac),
            ..FlowMatch::default()
        })?;
        hca.listen(Mac::BROADCAST)?;
        Ok(Self { queue, mac: port.mac, mtu: port.mtu, inline_headers: port.inline_headers })
    }
}

impl<B: Bus> FrameSink for EthernetQueue<B> {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.queue.buffer()
    }

    fn commit(&mut self, len: usize) {
        let padded = len.max(SHORTEST_FRAME);
        let frame = self.queue.buffer().expect("a buffer was handed out");
        frame[len..padded].fill(0);
        let split = self.inline_headers.min(padded);
        let mut headers = [0; MAX_INLINE_HEADERS];
        headers[..split].copy_from_slice(&frame[..split]);
        self.queue.send(split..padded, |queue, rest| {
            queue.hca.post_frame(&queue.own.qp, &headers[..split], rest)
        });
    }
}

impl<B: Bus> Nic for EthernetQueue<B> {
    fn mac(&self) -> Mac {
        self.mac
    }

    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        self.queue.receive(|frame, _| consume(frame))
    }

    forward_to_queue!();
}
