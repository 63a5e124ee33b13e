//! Describes the QPs to the peer, and connects them to the peer's.

use alloc::vec::Vec;

use ibv_hermit::{
    Destination, Device, Path, Peer, Retries, SharedReceiveQueue, Transition, Transport,
};

use super::{Endpoint, QKEY, Settings, transport};
use crate::failure::Result;
use crate::handshake::Key;
use crate::options::Options;

/// 0.64 ms, as perftest has it.
const RNR_TIMER: u8 = 12;

impl<D: Device> Endpoint<D> {
    /// One for each QP.
    pub fn keys(&self, settings: &Settings) -> Vec<Key> {
        let mut random = fastrand::Rng::with_seed(self.now());
        let key = |(index, qp): (usize, &ibv_hermit::QueuePair<D>)| {
            let lane = index % self.lanes.len();
            Key {
                lid: settings.port.lid,
                outstanding_reads: settings.outstanding_reads.into(),
                qp_number: qp.number(),
                psn: random.u32(..1 << 24),
                buffer: self.region(lane).remote_address(self.target_start(lane)),
                gid: settings.gid,
                srq_number: self.srq.as_ref().map_or(0, SharedReceiveQueue::number),
            }
        };
        self.qps.iter().enumerate().map(key).collect()
    }

    /// The index of the peer's QP that one of ours connects to. On XRC senders meet receivers.
    pub fn counterpart(&self, index: usize) -> usize {
        (index + self.lanes.len()) % self.qps.len()
    }

    /// Points each lane at its counterpart's buffer.
    pub fn aim(&mut self, theirs: &[Key]) {
        for index in 0..self.lanes.len() {
            self.lanes[index].remote = theirs[self.counterpart(index)].buffer;
        }
    }

    pub fn connect(
        &mut self,
        options: &Options,
        settings: &Settings,
        ours: &[Key],
        theirs: &[Key],
    ) -> Result<()> {
        for index in 0..self.qps.len() {
            self.context.progress();
            let qp = &self.qps[index];
            let remote = &theirs[self.counterpart(index)];
            let path = Path {
                lid: remote.lid,
                port: options.port,
                service_level: options.service_level,
                hop_limit: options.hop_limit,
                traffic_class: options.traffic_class,
                flow_label: options.flow_label,
                ..Path::new(remote.gid, settings.gid_index)
            };
            let peer = Peer {
                path,
                mtu: settings.mtu,
                qp_number: remote.qp_number,
                psn: remote.psn,
                max_incoming_reads: settings.outstanding_reads,
                min_rnr_timer: RNR_TIMER,
            };
            let transport = transport(options, index as u32);
            qp.modify(Transition::ReadyToReceive((transport != Transport::Ud).then_some(peer)))?;
            if transport == Transport::XrcReceive {
                continue;
            }

            let retries = Retries {
                timeout: options.ack_timeout,
                count: options.retry_count,
                ..Retries::default()
            };
            let most_reads = settings.device.max_outstanding_reads;
            let max_outstanding_reads = remote.outstanding_reads.clamp(1, most_reads.into()) as u8;
            qp.modify(Transition::ReadyToSend {
                psn: ours[index].psn,
                retries,
                max_outstanding_reads,
            })?;
            self.lanes[index].destination = match transport {
                Transport::XrcSend => Destination::Xrc(remote.srq_number),
                Transport::Ud => self.address(&path)?.destination(remote.qp_number, QKEY),
                _ => Destination::Implied,
            };
        }
        Ok(())
    }

    /// Raw-packet QPs have nobody to connect to.
    pub fn start_unconnected(&self) -> Result<()> {
        let ready_to_send = Transition::ReadyToSend {
            psn: 0,
            retries: Retries::default(),
            max_outstanding_reads: 0,
        };
        for qp in &self.qps {
            qp.modify(Transition::ReadyToReceive(None))?;
            qp.modify(ready_to_send)?;
        }
        Ok(())
    }
}
