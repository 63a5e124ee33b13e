//! Checks work requests and puts them in their queues.

use ibv_hermit::provider::NO_SUCH_ADDRESS_HANDLE;
use ibv_hermit::{
    CompletionKind, Destination, Error, Operation, Payload, QpState, ReceiveRequest, Result,
    SendRequest, Status, Transport,
};
use ibv_hermit_hal::ethernet::{self, max_frame_len};

use super::Qp;
use crate::limits;
use crate::send_queue::{is_local, kind_of};
use crate::shared::Shared;
use crate::wire::Psn;

fn require(condition: bool, rule: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(rule)) }
}

impl Qp {
    #[inline(always)]
    pub fn post_send(&mut self, request: &SendRequest<'_>, shared: &mut Shared) -> Result<()> {
        let (kind, length) = self.check_request(request, shared)?;
        let first = self.requester.posted;
        let end = first + if is_local(kind) { 0 } else { self.packets_for(length as u32).into() };
        self.sends.push(request, kind, length as u32, first..end)?;
        self.requester.posted = end;
        if self.state == QpState::Error {
            self.complete_oldest(Status::Flushed, shared);
        }
        Ok(())
    }

    /// What [`post_send`](Self::post_send) would return if `ahead` other requests were posted
    /// first.
    pub fn check_send(
        &self,
        request: &SendRequest<'_>,
        ahead: usize,
        shared: &Shared,
    ) -> Result<()> {
        self.check_request(request, shared)?;
        self.sends.check_push(&request.payload, ahead)
    }

    /// The sequence number of the next packet that has never been sent.
    pub fn next_psn(&self) -> Psn {
        let oldest = self.sends.requests.front().map_or(self.requester.posted, |it| it.first);
        Psn::new(if self.is_connected() { self.requester.sent } else { oldest })
    }

    /// Returns the request's kind and length.
    #[inline(always)]
    fn check_request(
        &self,
        request: &SendRequest<'_>,
        shared: &Shared,
    ) -> Result<(CompletionKind, u64)> {
        if !matches!(self.state, QpState::ReadyToSend | QpState::Error) {
            return Err(Error::State { state: self.state, action: "send" });
        }
        let kind = kind_of(&request.operation)?;
        let length = request.payload.length();
        Error::check_limit("message length", length, limits::MESSAGE.into())?;
        if !matches!((self.transport, request.destination), (Transport::Rc, Destination::Implied)) {
            self.check_transport(request, kind, shared)?;
        }
        if is_local(kind) {
            require(length == 0, "a request for a window takes no payload")?;
        } else if !matches!(kind, CompletionKind::Send | CompletionKind::Write) {
            require(
                !matches!(request.payload, Payload::Inline(_)),
                "a read or atomic cannot be inline",
            )?;
            require(
                kind == CompletionKind::Read || length == 8,
                "an atomic needs an 8-byte buffer",
            )?;
            let allowed = self.requester.max_fetches > 0 || self.state == QpState::Error;
            require(allowed, "the queue pair allows no outstanding reads or atomics")?;
        }
        Ok((kind, length))
    }

    /// Checks the transport's own rules, for anything but an RC request to the connected peer.
    #[inline]
    fn check_transport(
        &self,
        request: &SendRequest<'_>,
        kind: CompletionKind,
        shared: &Shared,
    ) -> Result<()> {
        let length = request.payload.length();
        match (self.transport, request.destination) {
            (Transport::Uc | Transport::XrcSend, _) if is_local(kind) => Ok(()),
            (Transport::Uc | Transport::Ud, _)
                if matches!(request.operation, Operation::SendWithInvalidate(_)) =>
            {
                Err(Error::Invalid("only a reliable transport invalidates the peer's keys"))
            }
            (Transport::XrcSend, Destination::Xrc(_)) => Ok(()),
            (Transport::Uc, Destination::Implied) => require(
                matches!(kind, CompletionKind::Send | CompletionKind::Write),
                "UC carries only sends and writes",
            ),
            (Transport::Ud, Destination::Datagram { handle, .. }) => {
                let address = shared.address_handles.get(handle);
                address.filter(|(pd, _)| *pd == self.pd).ok_or(NO_SUCH_ADDRESS_HANDLE)?;
                require(kind == CompletionKind::Send, "UD carries only sends")?;
                Error::check_limit("datagram length", length, self.mtu.into())
            }
            (Transport::RawPacket, Destination::Implied) => {
                require(request.operation == Operation::Send, "a raw packet is a plain send")?;
                require(length >= ethernet::HEADER_LEN as u64, "a frame needs an Ethernet header")?;
                Error::check_limit(
                    "frame length",
                    length,
                    max_frame_len(shared.config.ethernet_mtu) as u64,
                )
            }
            (Transport::XrcReceive, _) => Err(Error::Invalid("an XRC receiver cannot send")),
            _ => Err(Error::Invalid("the request's destination does not suit the transport")),
        }
    }

    #[inline]
    pub fn post_receive(
        &mut self,
        request: &ReceiveRequest<'_>,
        shared: &mut Shared,
    ) -> Result<()> {
        if self.state == QpState::Reset {
            return Err(Error::State { state: self.state, action: "take receives" });
        }
        self.receives.post(request)?;
        if self.state == QpState::Error {
            self.receives.flush(&mut shared.completions);
        }
        Ok(())
    }
}
