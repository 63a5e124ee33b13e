//! A send request that is checked once and posted many times.

use alloc::vec::Vec;
use core::fmt;

use crate::provider::WqeTemplate;
use crate::{Device, Error, Payload, QueuePair, Result, SendRequest};

/// A request that [`QueuePair::prepare_send`] has checked. A ConnectX keeps its finished WQE, so
/// that a post only copies it.
///
/// ```
/// # use ibv_hermit::*;
/// # let rig = hermit_perftest_sim::rig::Rig::new(0, 64);
/// # let [_peer, qp] = rig.pair(Transport::Rc, Default::default());
/// # let (target, cq) = (&rig.server.memory, &rig.client.cq);
/// let write = Operation::Write(target.remote_address(0));
/// let mut ping = qp.prepare_send(SendRequest::new(1, write, Payload::Inline(&[0])).signalled(true))?;
/// for number in 1..=3 {
///     ping.inline_bytes()[0] = number;
///     ping.post()?;
///     # rig.run_for(1_000_000);
///     cq.wait(platform::NEVER)?;
/// }
/// assert_eq!(target.byte(0), 3);
/// # Ok::<(), Error>(())
/// ```
pub struct PreparedSend<D: Device> {
    template: WqeTemplate,
    qp: QueuePair<D>,
    /// An inline payload is empty here. Its bytes are in the template, or else in `inline`.
    request: SendRequest<'static>,
    inline: Vec<u8>,
}

impl<D: Device> fmt::Debug for PreparedSend<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedSend").field("id", &self.request.id).finish_non_exhaustive()
    }
}

impl<D: Device> QueuePair<D> {
    /// Checks a request for repeated posting. Its payload must be one buffer, or inline.
    pub fn prepare_send(&self, request: SendRequest<'_>) -> Result<PreparedSend<D>> {
        let (payload, inline) = match request.payload {
            Payload::Buffer(sge) => (Payload::Buffer(sge), Vec::new()),
            Payload::Inline(bytes) => (Payload::Inline(&[]), bytes.into()),
            Payload::List(_) => return Err(Error::Invalid("a prepared request takes no list")),
        };
        self.check_send([request])?;
        // SAFETY: the queue pair is live.
        let template = unsafe { self.0.device().wqe_template(self.0.handle(), &request) };
        let SendRequest { id, operation, flags, destination, .. } = request;
        let request = SendRequest { id, operation, payload, flags, destination };
        Ok(PreparedSend {
            template: template.unwrap_or_default(),
            qp: self.clone(),
            request,
            inline,
        })
    }
}

impl<D: Device> PreparedSend<D> {
    /// The bytes of an inline payload, which may change between posts.
    #[inline]
    pub fn inline_bytes(&mut self) -> &mut [u8] {
        match self.template.inline_offset {
            0 => &mut self.inline,
            start => &mut self.template.wqe[start.into()..][..self.inline.len()],
        }
    }

    /// As [`QueuePair::post_send`].
    #[inline(always)]
    pub fn post(&self) -> Result<()> {
        let qp = &self.qp.0;
        // SAFETY: the template is empty or was made for this queue pair, and only its payload changes.
        let is_posted = unsafe { qp.device().post_template(qp.handle(), &self.template) };
        if is_posted { Ok(()) } else { self.post_in_full() }
    }

    #[inline(never)]
    fn post_in_full(&self) -> Result<()> {
        let payload = match (self.request.payload, self.template.inline_offset) {
            (Payload::Inline(_), 0) => Payload::Inline(&self.inline),
            (Payload::Inline(_), start) => {
                Payload::Inline(&self.template.wqe[start.into()..][..self.inline.len()])
            }
            (buffer, _) => buffer,
        };
        Ok(self.qp.post_send([SendRequest { payload, ..self.request }])?)
    }
}
