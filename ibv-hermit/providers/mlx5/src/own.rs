//! A QP for the driver's own use, with a buffer for each request. It lasts until the shutdown.

use core::ptr::NonNull;

use ibv_hermit::provider::QpSpec;
use ibv_hermit::{
    Access, Buffer, Features, Payload, QueueSize, ReceiveRequest, Result, Retries, Sge, Transition,
    Transport,
};

use crate::hca::Hca;
use crate::queues::Service;
use crate::{Bus, Cq, Qp, Srq};

pub struct OwnQp<B: Bus> {
    pub qp: Qp<B>,
    pub send_cq: Cq,
    pub receive_cq: Cq,
    buffers: Buffer,
    buffer_len: usize,
    key: u32,
}

// SAFETY: a shared reference gives out only the buffers' addresses.
unsafe impl<B: Bus> Sync for OwnQp<B> {}

/// The settings of a QP with one buffer in each request. Each pair is for sends and for receives.
pub fn plain_spec(pd: u32, cqs: [&Cq; 2], depths: [u32; 2]) -> QpSpec<'_, Cq, Srq> {
    QpSpec {
        pd,
        // Unused: the service selects the transport.
        transport: Transport::Ud,
        send_cq: cqs[0],
        receive_cq: cqs[1],
        send: QueueSize::new(depths[0]),
        receive: QueueSize::new(depths[1]),
        max_inline: 0,
        srq: None,
        xrc_domain: None,
        features: Features::empty(),
    }
}

impl<B: Bus> Hca<B> {
    /// Takes a datagram QP or a raw one from RESET to RTS.
    pub fn start_unconnected(&self, qp: &Qp<B>, qkey: u32) -> Result<()> {
        let transitions = [
            Transition::Init { port: 1, access: Access::empty(), qkey },
            Transition::ReadyToReceive(None),
            Transition::ReadyToSend {
                psn: 0,
                retries: Retries::default(),
                max_outstanding_reads: 0,
            },
        ];
        transitions.iter().try_for_each(|transition| self.modify_qp(qp, transition, None))
    }
}

impl<B: Bus> OwnQp<B> {
    /// Creates the QP in RTS. The first `receives` buffers are posted, each with its index as the
    /// request ID, and `sends` more buffers follow them.
    ///
    /// The card keeps using this memory, so the caller must shut the card down before dropping it.
    pub fn new(
        hca: &Hca<B>,
        service: Service,
        [sends, receives]: [u32; 2],
        buffer_len: usize,
        qkey: u32,
    ) -> Result<Self> {
        // If a step fails, the card still uses what was created, so shut it down before freeing
        // that.
        let give_up = |_: &_| hca.firmware().shut_down();
        let buffers = Buffer::new((sends + receives) as usize * buffer_len)?;
        let memory = buffers.memory();
        let pd = hca.own_pd;
        // SAFETY: the buffers live until the shutdown.
        let key =
            unsafe { hca.register(pd, memory, memory.addr().get() as u64, Access::LOCAL_WRITE)? };
        let send_cq = hca.create_cq(sends, None).inspect_err(give_up)?;
        let receive_cq = hca.create_cq(receives, None).inspect_err(give_up)?;
        let spec = plain_spec(pd, [&send_cq, &receive_cq], [sends, receives]);
        let qp = hca.create_qp(service, &spec).inspect_err(give_up)?;
        let own = Self { qp, send_cq, receive_cq, buffers, buffer_len, key };
        own.start(hca, receives, qkey).inspect_err(give_up)?;
        Ok(own)
    }

    fn start(&self, hca: &Hca<B>, receives: u32, qkey: u32) -> Result<()> {
        hca.start_unconnected(&self.qp, qkey)?;
        (0..receives as usize).try_for_each(|index| self.offer(hca, index))
    }

    /// Posts a buffer as a receive.
    pub fn offer(&self, hca: &Hca<B>, index: usize) -> Result<()> {
        let payload = Payload::Buffer(self.sge(index, 0..self.buffer_len));
        Ok(hca.post_receive(&self.qp, [ReceiveRequest { id: index as u64, payload }])?)
    }

    pub fn buffer(&self, index: usize) -> NonNull<[u8]> {
        assert!((index + 1) * self.buffer_len <= self.buffers.size());
        // SAFETY: the range was just checked.
        let start = unsafe { self.buffers.start().add(index * self.buffer_len) };
        NonNull::slice_from_raw_parts(start, self.buffer_len)
    }

    /// A part of a buffer.
    pub fn sge(&self, index: usize, part: core::ops::Range<usize>) -> Sge {
        let address = (self.buffer(index).addr().get() + part.start) as u64;
        Sge { address, length: part.len() as u32, key: self.key }
    }
}
