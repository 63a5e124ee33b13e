//! The allocation behind a handle: the C struct that the program sees, followed by our own state.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::errno::{Errno, Result, given, require};

/// A C struct to which programs hold pointers.
pub(crate) trait Handle: Sized {
    /// `Self`, or the extended struct that holds it.
    type Visible;
    /// Where in that it is.
    const OFFSET: usize = 0;
    type State;
}

/// Keeps an object from being destroyed.
#[derive(Clone, Default)]
pub struct Use(Arc<()>);

#[repr(C)]
struct Object<H: Handle> {
    visible: H::Visible,
    state: H::State,
    users: Use,
    _parents: Vec<Use>,
}

pub(crate) fn create<H: Handle>(
    visible: H::Visible,
    state: H::State,
    parents: impl IntoIterator<Item = Option<Use>>,
) -> *mut H {
    let _parents = parents.into_iter().flatten().collect();
    let object = Box::new(Object::<H> { visible, state, users: Use::default(), _parents });
    Box::into_raw(object).wrapping_byte_add(H::OFFSET).cast()
}

#[inline]
fn object_of<H: Handle>(handle: *mut H) -> *mut Object<H> {
    handle.wrapping_byte_sub(H::OFFSET).cast()
}

/// The state behind a handle. This does not borrow the C struct, which the program may be writing.
#[inline]
pub(crate) unsafe fn state<'a, H: Handle>(handle: *mut H) -> Result<&'a H::State> {
    require(!handle.is_null(), crate::errno::INVALID)?;
    given(&raw const (*object_of(handle)).state)
}

/// Marks an object as used, unless the handle is null.
pub(crate) unsafe fn using<H: Handle>(handle: *mut H) -> Option<Use> {
    (!handle.is_null()).then(|| (*object_of(handle)).users.clone())
}

/// Frees an object that nothing uses, and returns its state.
pub(crate) unsafe fn destroy<H: Handle>(handle: *mut H) -> Result<H::State> {
    state(handle)?;
    let object = object_of(handle);
    require(Arc::strong_count(&(*object).users.0) == 1, Errno(libc::EBUSY))?;
    Ok(Box::from_raw(object).state)
}

/// Declares the state behind a handle.
macro_rules! handle {
    ($handle:ty: $state:ty) => {
        crate::object::handle!($handle as $handle: $state);
    };
    ($handle:ty as $visible:ty: $state:ty) => {
        impl crate::object::Handle for $handle {
            type Visible = $visible;
            type State = $state;
        }
    };
}
pub(crate) use handle;

/// Allocates a null-terminated list of handles. C frees the list without passing its length.
pub(crate) unsafe fn create_list<H>(handles: &[*mut H], len: *mut crate::c_int) -> *mut *mut H {
    if !len.is_null() {
        len.write(handles.len() as _);
    }
    let list: Box<[_]> = handles.iter().copied().chain([core::ptr::null_mut()]).collect();
    Box::into_raw(list).cast()
}

pub(crate) unsafe fn destroy_list<H>(list: *mut *mut H) {
    if !list.is_null() {
        let len = (0..).take_while(|&index| !(*list.add(index)).is_null()).count() + 1;
        drop(Box::from_raw(core::ptr::slice_from_raw_parts_mut(list, len)));
    }
}
