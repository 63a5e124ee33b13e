//! Posting to a QP.

use ibv_hermit::provider::NO_SUCH_ADDRESS_HANDLE;
use ibv_hermit::{
    Destination, Error, Features, Operation, Payload, PostError, QpState, ReceiveRequest, Result,
    SendRequest, Sge,
};
use ibv_hermit_hal::ethernet::HEADER_LEN;
use spin::mutex::SpinMutexGuard;

use super::operations::{ATOMICS, MASKED_ATOMICS, READS, WINDOWS, classify};
use super::send::{Posted, SendQueue, SendShape};
use super::{Qp, Service, apart};
use crate::address::AddressVector;
use crate::hca::Hca;
use crate::{Bus, Mlx5};

/// The most of a frame that a card needs inline: all headers up to TCP's.
pub const MAX_INLINE_HEADERS: usize = 98;
pub const MAX_SGE: usize = 30;

impl<B: Bus> Mlx5<B> {
    /// The fast path of a post, which makes no function call. It falls back to the slow path if the
    /// queue is locked, or at a request that is invalid, has an empty buffer or needs an address.
    #[inline(always)]
    pub(crate) fn post<'a>(
        &self,
        qp: &Qp<B>,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        let mut requests = requests.into_iter();
        let mut last = None;
        let mut count = 0;
        let Some(mut queue) = qp.send.try_lock() else {
            return apart(self.hca.post_rest(
                qp,
                None,
                (last, count),
                None.into_iter().chain(requests),
            ));
        };
        while let Some(request) = requests.next() {
            let is_direct = matches!(request.destination, Destination::Implied)
                && queue.direct & classify(&request.operation).0 != 0
                && !matches!(request.payload, Payload::Buffer(Sge { length: 0, .. }));
            if is_direct
                && let Ok(length) = queue.measure(&request)
                && let Ok(wqe) = queue.wqe()
            {
                // SAFETY: the queue allows the operation.
                let posted = unsafe { queue.finish_measured(wqe, &request, length) };
                last = Some(posted);
                count += 1;
            } else {
                let rest = Some(request).into_iter().chain(requests);
                return apart(self.hca.post_rest(qp, Some(queue), (last, count), rest));
            }
        }
        if let Some(last) = last {
            queue.ring(last, count == 1);
        }
        Ok(())
    }
}

impl<B: Bus> Hca<B> {
    /// The slow path: posts the remaining requests, first locking the queue if `queue` is `None`.
    #[inline(never)]
    fn post_rest<'a>(
        &self,
        qp: &Qp<B>,
        queue: Option<SpinMutexGuard<'_, SendQueue<B::Mmio>>>,
        (mut last, mut count): (Option<Posted>, usize),
        mut requests: impl Iterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        let mut queue = queue.unwrap_or_else(|| self.lock(&qp.send));
        let outcome = requests.try_for_each(|request| {
            let posted = self.write(qp, &mut queue, request);
            let posted = posted.map_err(|error| PostError { index: count, error })?;
            queue.fence_after_umr(&posted, classify(&request.operation).0 == WINDOWS);
            last = Some(posted);
            count += 1;
            Ok(())
        });
        if let Some(last) = last {
            queue.ring(last, count == 1);
        }
        outcome
    }

    pub fn check_send<'a>(
        &self,
        qp: &Qp<B>,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        self.lock(&qp.send).dry_run(|queue| {
            PostError::post_each(requests, |request| self.write(qp, queue, request).map(drop))
        })
    }

    fn write(
        &self,
        qp: &Qp<B>,
        queue: &mut SendQueue<B::Mmio>,
        request: SendRequest<'_>,
    ) -> Result<Posted> {
        let set = classify(&request.operation).0;
        if queue.allowed & set == 0 {
            return Err(self.refusal(qp, queue.shape, set));
        }
        match (qp.service, request.destination) {
            _ if set == WINDOWS => self.write_umr(qp, queue, &request),
            (Service::Ud | Service::Qp1, Destination::Datagram { handle, qp_number, qkey }) => {
                let address = self.address(qp, queue, handle)?;
                write_addressed(queue, address, (qp_number, datagram_key(qkey)), &request)
            }
            (Service::DcInitiator, Destination::Dc { handle, target, key }) => {
                let address = self.address(qp, queue, handle)?;
                write_addressed(queue, address, (target, key), &request)
            }
            (Service::XrcSend, Destination::Xrc(srq_number)) => {
                let mut wqe = queue.wqe()?;
                // SAFETY: the queue allows the operation, and this is its transport's address.
                unsafe {
                    wqe.push([(srq_number & 0xff_ffff).to_be().into(), 0]);
                    queue.finish(wqe, &request)
                }
            }
            (Service::Rc | Service::Uc, Destination::Implied) => {
                // SAFETY: the queue allows the operation.
                queue.wqe().and_then(|wqe| unsafe { queue.finish(wqe, &request) })
            }
            (Service::Raw, Destination::Implied) => self.write_frame(qp, queue, request),
            _ => Err(Error::Invalid("the request's destination does not suit the transport")),
        }
    }

    /// Takes the table's lock, which all cores share, only for another handle than the last one.
    #[inline]
    fn address(
        &self,
        qp: &Qp<B>,
        queue: &mut SendQueue<B::Mmio>,
        handle: u32,
    ) -> Result<AddressVector> {
        let key = (handle, self.destroyed_addresses.load(core::sync::atomic::Ordering::Acquire));
        if let Some((_, address)) = queue.last_address.filter(|(last, _)| *last == key) {
            return Ok(address);
        }
        let addresses = self.lock(&self.addresses);
        let found = addresses.get(handle).filter(|(pd, _)| *pd == qp.pd);
        let &(_, address) = found.ok_or(NO_SUCH_ADDRESS_HANDLE)?;
        queue.last_address = Some((key, address));
        Ok(address)
    }

    #[cold]
    fn refusal(&self, qp: &Qp<B>, shape: SendShape, set: u8) -> Error {
        match (qp.service, qp.known_state()) {
            (Service::DcTarget, _) => Error::Invalid("a DC target cannot send"),
            (_, state @ (QpState::Reset | QpState::Init | QpState::ReadyToReceive)) => {
                Error::State { state, action: "send" }
            }
            (Service::XrcReceive, _) => Error::Invalid("an XRC receiver cannot send"),
            (Service::Rc | Service::Uc, _) if set == WINDOWS => self
                .require_features(Features::WINDOWS)
                .err()
                .unwrap_or(Error::Invalid("the queue pair was not made for windows")),
            (Service::Uc, _) => Error::Invalid("UC carries only sends and writes"),
            (service, _) if service.is_reliable() => match set {
                MASKED_ATOMICS if !shape.has_masked_atomics => self
                    .require_features(Features::MASKED_ATOMICS)
                    .err()
                    .unwrap_or(Error::Invalid("the queue pair was not made for masked atomics")),
                ATOMICS | MASKED_ATOMICS if !self.has_atomics(service) => self.lacking_atomics(),
                READS | ATOMICS | MASKED_ATOMICS => {
                    Error::Invalid("the queue pair allows no outstanding reads or atomics")
                }
                _ => self.base.lacks("this operation"),
            },
            _ => Error::Invalid("UD and raw queue pairs carry only sends"),
        }
    }

    /// Writes a raw frame's WQE, with as many leading bytes inline as the card requires.
    fn write_frame(
        &self,
        qp: &Qp<B>,
        queue: &mut SendQueue<B::Mmio>,
        request: SendRequest<'_>,
    ) -> Result<Posted> {
        let length = request.payload.length();
        if request.operation != Operation::Send || length < HEADER_LEN as u64 {
            return Err(Error::Invalid("a raw packet is a plain send with an Ethernet header"));
        }
        Error::check_limit("frame length", length, queue.max_message.into())?;
        let wanted = self.ethernet()?.inline_headers.min(length as usize);
        let sges = match request.payload {
            Payload::Inline(bytes) => {
                Error::check_limit("inline length", length, queue.shape.max_inline.into())?;
                let (headers, rest) = bytes.split_at(wanted);
                return write_split_frame(queue, headers, Payload::Inline(rest), &request);
            }
            _ => request.payload.sges(),
        };
        Error::check_limit("SGE count", sges.len() as u64, queue.shape.max_sge.into())?;
        let mut headers = [0; MAX_INLINE_HEADERS];
        let mut rest = [Sge::default(); MAX_SGE];
        let mut copied = 0;
        for (sge, left) in sges.iter().zip(&mut rest) {
            let len = (wanted - copied).min(sge.length as usize);
            if len > 0 {
                self.read_region(qp.pd, sge, &mut headers[copied..][..len])?;
            }
            copied += len;
            let address = sge.address.wrapping_add(len as u64);
            *left = Sge { address, length: sge.length - len as u32, key: sge.key };
        }
        write_split_frame(queue, &headers[..wanted], Payload::List(&rest[..sges.len()]), &request)
    }

    /// Posts a frame on the driver's own raw QP. The caller passes the inline headers, so no memory
    /// region is looked up.
    pub fn post_frame(&self, qp: &Qp<B>, headers: &[u8], rest: Sge) -> Result<()> {
        let queue = &mut *self.lock(&qp.send);
        let request = SendRequest::new(0, Operation::Send, Payload::Buffer(rest)).signalled(true);
        let posted = write_split_frame(queue, headers, request.payload, &request)?;
        queue.ring(posted, true);
        Ok(())
    }

    /// Posts a datagram on one of the driver's own QPs: to an address, a QP number and a Q_Key.
    pub fn post_datagram(
        &self,
        qp: &Qp<B>,
        (address, number, qkey): (AddressVector, u32, u32),
        id: u64,
        bytes: Sge,
    ) -> Result<()> {
        let queue = &mut *self.lock(&qp.send);
        let request = SendRequest::new(id, Operation::Send, Payload::Buffer(bytes)).signalled(true);
        let posted = write_addressed(queue, address, (number, datagram_key(qkey)), &request)?;
        queue.ring(posted, true);
        Ok(())
    }

    #[inline(always)]
    pub fn post_receive<'a>(
        &self,
        qp: &Qp<B>,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        let queue = &mut *self.lock(&qp.receive);
        let outcome = PostError::post_each(requests, |request| queue.write(&request));
        queue.publish();
        outcome
    }
}

#[inline]
fn datagram_key(qkey: u32) -> [u8; 8] {
    (u64::from(qkey) << 32).to_be_bytes()
}

/// Writes a WQE with an address vector. The QP must be a datagram QP or a DC initiator, and must
/// allow the operation.
fn write_addressed<W: crate::Mmio>(
    queue: &mut SendQueue<W>,
    address: AddressVector,
    (number, key): (u32, [u8; 8]),
    request: &SendRequest<'_>,
) -> Result<Posted> {
    let mut wqe = queue.wqe()?;
    // SAFETY: this is the transport's address, and the queue allows the operation.
    unsafe {
        wqe.push_bytes(address.complete(number, key, queue.static_rate), &[]);
        queue.finish(wqe, request)
    }
}

/// Writes a WQE with `headers` inline and `rest` as its payload. The request must be a send on a
/// raw QP.
fn write_split_frame<W: crate::Mmio>(
    queue: &mut SendQueue<W>,
    headers: &[u8],
    rest: Payload<'_>,
    request: &SendRequest<'_>,
) -> Result<Posted> {
    assert!(headers.len() <= MAX_INLINE_HEADERS);
    let mut wqe = queue.wqe()?;
    // The Ethernet segment: no offloads, then the length of the inline headers.
    let mut segment = [0; 14];
    segment[12..].copy_from_slice(&(headers.len() as u16).to_be_bytes());
    // SAFETY: the longest WQE of a raw QP has room for these headers.
    unsafe {
        wqe.push_bytes(segment, headers);
        queue.finish(wqe, &SendRequest { payload: rest, ..*request })
    }
}
