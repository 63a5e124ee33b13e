//! What a device reports back.

use core::fmt;

use crate::{Error, Result};

/// The outcome of one work request. After an error only `id`, `status` and `qp_number` are valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    /// The request's own identifier.
    pub id: u64,
    /// Whether it succeeded.
    pub status: Status,
    /// What kind of request it was.
    pub kind: CompletionKind,
    /// Bytes transferred. On UD this includes [`GRH_LEN`](crate::GRH_LEN).
    pub length: u32,
    /// The sender's immediate data.
    pub immediate: Option<u32>,
    /// The local queue pair.
    pub qp_number: u32,
    /// The sending queue pair. UD receives only.
    pub source_qp: u32,
}

impl Completion {
    /// Turns a failed completion into an error, so that `?` works on it.
    #[inline]
    pub fn result(self) -> Result<Self> {
        let Self { id, status, qp_number, .. } = self;
        if status == Status::Success {
            Ok(self)
        } else {
            Err(Error::Completion { id, status, qp_number })
        }
    }
}

/// The kind of request that completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A send.
    #[default]
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// A compare-and-swap.
    CompareSwap,
    /// A fetch-and-add.
    FetchAdd,
    /// A receive, filled by a send.
    Receive,
    /// A receive, consumed by an RDMA write with immediate data.
    ReceiveWrite,
    /// A masked compare-and-swap.
    MaskedCompareSwap,
    /// A masked fetch-and-add.
    MaskedFetchAdd,
    /// The binding of a window.
    Bind,
    /// The invalidation of a window of this side.
    Invalidate,
    /// A receive, filled by a send that has invalidated the window whose key is in `immediate`.
    ReceiveInvalidate,
}

/// How a work request ended. The numbers are those of `ibv_wc_status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was carried out.
    #[default]
    Success = 0,
    /// The message does not fit the local buffers.
    LocalLength = 1,
    /// The request does not suit the queue pair.
    LocalQpOperation = 2,
    /// A local key, range or access right is wrong.
    LocalProtection = 4,
    /// The QP entered the error state before the request could complete.
    Flushed = 5,
    /// The window, the region or the rights do not allow the binding or the invalidation.
    WindowBind = 6,
    /// The responder's answer does not fit the request.
    BadResponse = 7,
    /// An incoming write with immediate data had a wrong key, range or access right.
    LocalAccess = 8,
    /// The responder found the request malformed, too long, or of a kind that it does not allow.
    RemoteInvalidRequest = 9,
    /// The remote key, range or access right is wrong.
    RemoteAccess = 10,
    /// The responder failed on its own side.
    RemoteOperation = 11,
    /// No acknowledgement came.
    RetryExceeded = 12,
    /// The responder had no receive posted.
    RnrRetryExceeded = 13,
    /// The responder aborted the request.
    RemoteAborted = 16,
    /// The device has failed.
    Fatal = 19,
    /// Any other error.
    General = 21,
}

impl Status {
    /// The status with this number of `ibv_wc_status`, or else [`General`](Self::General).
    #[inline]
    pub fn from_number(number: u32) -> Self {
        use Status::*;
        let named = [
            Success,
            LocalLength,
            LocalQpOperation,
            LocalProtection,
            Flushed,
            WindowBind,
            BadResponse,
            LocalAccess,
            RemoteInvalidRequest,
            RemoteAccess,
            RemoteOperation,
            RetryExceeded,
            RnrRetryExceeded,
            RemoteAborted,
            Fatal,
        ];
        named.into_iter().find(|&status| status as u32 == number).unwrap_or(General)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "success",
            Self::LocalLength => "local length error",
            Self::LocalProtection => "local protection error",
            Self::LocalQpOperation => "local QP operation error",
            Self::LocalAccess => "local access error",
            Self::RemoteAborted => "remote aborted error",
            Self::Fatal => "fatal device error",
            Self::General => "general error",
            Self::Flushed => "work request flushed",
            Self::WindowBind => "memory window bind error",
            Self::BadResponse => "bad response",
            Self::RemoteInvalidRequest => "remote invalid request error",
            Self::RemoteAccess => "remote access error",
            Self::RemoteOperation => "remote operation error",
            Self::RetryExceeded => "transport retry counter exceeded",
            Self::RnrRetryExceeded => "RNR retry counter exceeded",
        })
    }
}

/// Which completion raises the next event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// Any.
    Any,
    /// A receive that the sender marked as solicited, or an error.
    Solicited,
}

/// Something that happened outside any work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AsyncEvent {
    /// The queue pair with this number is in the error state.
    #[error("QP {0:#08x} refused a request with a wrong key, range or access right")]
    QpAccessError(u32),
    /// The queue pair with this number is in the error state.
    #[error("QP {0:#08x} refused a request that was malformed or of a kind it does not allow")]
    QpInvalidRequest(u32),
    /// The completion queue with this number has lost a completion and is unusable.
    #[error("completion queue {0} overflowed")]
    CqOverrun(u32),
    /// The queue pair with this number is in the error state.
    #[error("QP {0:#08x} has failed")]
    QpFatal(u32),
    /// The port with this number has lost its link.
    #[error("port {0} went down")]
    PortDown(u8),
    /// The port with this number has a link again.
    #[error("port {0} came up")]
    PortUp(u8),
    /// Nothing on the device works any more.
    #[error("the device has failed")]
    DeviceFatal,
    /// The shared receive queue with this number has fewer receives than its limit.
    #[error("shared receive queue {0} has reached its limit")]
    SrqLimit(u32),
}
