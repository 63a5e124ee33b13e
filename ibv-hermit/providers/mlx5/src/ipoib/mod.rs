//! IP over InfiniBand in datagram mode, in the default partition. It carries only the handshake.

mod groups;

use alloc::sync::Arc;
use core::net::Ipv6Addr;

use ibv_hermit::{Error, GRH_LEN, Gid, MULTICAST_QPN, Mac, Path, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic, max_frame_len};
use ibv_hermit_net::ipoib::{PACKET_HEADER_LEN, Station, Translator};
use ibv_hermit_net::solicited_node;

use self::groups::Group;
use crate::Bus;
use crate::hca::Hca;
use crate::ip_queue::{IpQueue, forward_to_queue};
use crate::queues::Service;

/// An InfiniBand port as a network card. Dropping it shuts the card down.
pub struct Ipoib<B: Bus> {
    queue: IpQueue<B>,
    translator: Translator,
    /// Its settings hold for all packets.
    broadcast: Group,
    mac: Mac,
    mtu: u16,
}

impl<B: Bus> Ipoib<B> {
    pub(crate) fn new(hca: Arc<Hca<B>>, ipv6: Option<Ipv6Addr>) -> Result<Self> {
        if hca.capabilities.is_ethernet() {
            return Err(hca.base.lacks("IPoIB, since its port is Ethernet"));
        }
        hca.await_link(|deadline| hca.platform.halt(deadline.min(hca.serve_and_arm())))?;
        let gid = hca.infiniband_gid(0)?.ok_or(Error::Invalid("the port has no GID"))?;
        let broadcast = hca.join_broadcast(gid)?;
        let mtu = broadcast.mtu()?.bytes() as u16 - PACKET_HEADER_LEN as u16;
        let buffer_len = GRH_LEN + max_frame_len(mtu);
        let queue = IpQueue::new(hca.clone(), Service::Ud, buffer_len, broadcast.qkey())?;
        let own = Station { qp_number: queue.own.qp.number(), lid: hca.port()?.lid, gid };
        hca.attach_group(own.qp_number, broadcast.gid(), GROUP_NUMBERS)?;
        let addresses = ipv6.into_iter().chain([own.mac().link_local()]);
        for (number, address) in (GROUP_NUMBERS + 1..).zip(addresses) {
            // IPv4 works without these, and a subnet may have run out of groups.
            match hca.join_ipv6(&broadcast, solicited_node(address)) {
                Ok(group) => hca.attach_group(own.qp_number, group.gid(), number)?,
                Err(error) => hca.base.warn(format_args!("IPoIB has no IPv6: {error}")),
            }
        }
        Ok(Self { queue, translator: Translator::new(own), broadcast, mac: own.mac(), mtu })
    }
}

/// The undo log has our attachments from here on, far above those of programs.
const GROUP_NUMBERS: u32 = 1 << 31;

impl<B: Bus> FrameSink for Ipoib<B> {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.queue.buffer()
    }

    /// A neighbour is reached by the LID that its packets came from, so no path is looked up.
    fn commit(&mut self, len: usize) {
        let buffer = self.queue.buffer().expect("a buffer was handed out");
        let Some((packet, to)) = self.translator.to_packet(&buffer[..len]) else { return };
        buffer[..packet.len()].copy_from_slice(&packet);
        let group = self.broadcast.path();
        let (path, qp_number) = match to {
            None => (group, MULTICAST_QPN),
            Some(Station { qp_number, lid, gid }) => {
                let gid = if self.queue.hca.needs_grh() { gid } else { Gid::default() };
                (Path { gid, lid, ..group }, qp_number)
            }
        };
        let qkey = self.broadcast.qkey();
        self.queue.send(0..packet.len(), |IpQueue { hca, own, .. }, bytes| {
            hca.post_datagram(&own.qp, (hca.infiniband_address(&path)?, qp_number, qkey), 0, bytes)
        });
    }
}

impl<B: Bus> Nic for Ipoib<B> {
    fn mac(&self) -> Mac {
        self.mac
    }

    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        self.queue.receive(|bytes, (qp_number, lid)| {
            let frame =
                bytes.get(GRH_LEN..).and_then(|it| self.translator.to_frame(it, qp_number, lid));
            consume(&mut frame.unwrap_or_default())
        })
    }

    forward_to_queue!();
}
