//! Error numbers, and the three ways in which rdma-core returns them.

use ibv_hermit::Error;

use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = core::result::Result<T, Errno>;

pub const INVALID: Errno = Errno(libc::EINVAL);
pub const UNSUPPORTED: Errno = Errno(libc::EOPNOTSUPP);

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Invalid(_) | Error::Limit { .. } | Error::State { .. } => libc::EINVAL,
            Error::Unsupported(_) | Error::Lacks { .. } => libc::EOPNOTSUPP,
            Error::OutOfMemory { .. } | Error::QueueFull => libc::ENOMEM,
            Error::NoRoute(_) => libc::ENETUNREACH,
            Error::Unreachable(_) => libc::ETIMEDOUT,
            Error::CqOverrun => libc::EOVERFLOW,
            Error::System { errno, .. } => errno,
            _ => libc::EIO,
        })
    }
}

impl From<core::num::TryFromIntError> for Errno {
    fn from(_: core::num::TryFromIntError) -> Self {
        INVALID
    }
}

impl Errno {
    #[cold]
    pub fn set(self) -> c_int {
        system::set_errno(self.0);
        self.0
    }
}

#[inline]
pub fn require(condition: bool, error: Errno) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Refuses a null pointer.
#[inline]
pub unsafe fn given<'a, T>(pointer: *const T) -> Result<&'a T> {
    pointer.as_ref().ok_or(INVALID)
}

/// Stores a result, and refuses a null pointer.
pub unsafe fn give<T>(out: *mut T, value: T) -> Result {
    require(!out.is_null(), INVALID)?;
    out.write(value);
    Ok(())
}

/// For calls that return 0 or the error number.
#[inline]
pub fn or_errno(call: impl FnOnce() -> Result) -> c_int {
    call().map_or_else(Errno::set, |()| 0)
}

/// For calls that return 0 or -1.
#[inline]
pub fn or_minus_one(call: impl FnOnce() -> Result) -> c_int {
    -c_int::from(or_errno(call) != 0)
}

/// For calls that return an object or null.
pub fn or_null<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    call().inspect_err(|errno| _ = errno.set()).unwrap_or_default()
}

/// For the calls to which rdma-sys adds an `Option`: `None` is for a feature that the device lacks,
/// and any other failure is a null pointer inside `Some`.
pub fn or_none<T>(call: impl FnOnce() -> Result<*mut T>) -> Option<*mut T> {
    let result = call();
    let is_supported = result != Err(UNSUPPORTED);
    Some(or_null(|| result)).filter(|_| is_supported)
}
