//! Memory windows, through which a peer reaches a part of a region for a while.

use alloc::sync::Arc;

use crate::owned::{Numbered, Owned, shared_handles};
use crate::{Access, Device, Features, MemoryRegion, Operation, ProtectionDomain, Result};

/// The two types of window that InfiniBand has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    /// Type 1. Any queue pair of the domain reaches it. A binding replaces the last, and an empty one
    /// ends it.
    One,
    /// Type 2B. Only the queue pair that has bound it reaches it. It must be invalidated, by either
    /// side, before it is bound again.
    Two,
}

/// What [`Operation::Bind`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The window's type.
    pub kind: WindowType,
    /// The window's key until now.
    pub old_key: u32,
    /// Its key from now on, which differs from the old one only in its low byte.
    pub key: u32,
    /// The local key of the region, which must allow [`Access::WINDOW_BIND`].
    pub region: u32,
    /// The window's first byte in the region.
    pub address: u64,
    /// Its length.
    pub length: u32,
    /// What the peer may do, whatever the region itself allows.
    pub access: Access,
}

/// A remote key that a request in the send queue points at a part of a region, with no call into the
/// device's firmware. The queue pair must have been [made for](crate::QpConfig::features) windows.
///
/// ```
/// # use ibv_hermit::*;
/// # let rig = hermit_perftest_sim::rig::Rig::new(0, 64);
/// # let [_peer, qp] = rig.pair(Transport::Rc, Default::default());
/// # let (pd, cq) = (&rig.client.pd, &rig.client.cq);
/// let region = pd.register(Buffer::new(4096)?, Access::LOCAL_WRITE | Access::WINDOW_BIND)?;
/// let window = pd.create_window(WindowType::Two)?;
/// let binding = window.binding(window.first_key(), &region, 100..200, Access::REMOTE_WRITE);
/// qp.post_send([SendRequest::new(1, binding.into(), Payload::List(&[])).signalled(true)])?;
/// assert_eq!(cq.wait(platform::NEVER)?.kind, CompletionKind::Bind);
/// // The peer can now write to `binding.address` with `binding.key`.
/// # Ok::<(), Error>(())
/// ```
pub struct MemoryWindow<D: Device>(Arc<Owned<D, u32, (Numbered<D>, WindowType)>>);

shared_handles!(MemoryWindow(first_key));

impl<D: Device> ProtectionDomain<D> {
    /// Creates a window that is not bound.
    pub fn create_window(&self, kind: WindowType) -> Result<MemoryWindow<D>> {
        self.context().require(Features::WINDOWS)?;
        // SAFETY: the domain is live, and the new window keeps it alive.
        unsafe {
            let key = self.0.device().create_window(*self.0.handle(), kind)?;
            Ok(MemoryWindow(Owned::new(
                self.context(),
                key,
                D::destroy_window,
                (self.0.clone(), kind),
            )))
        }
    }
}

impl<D: Device> MemoryWindow<D> {
    /// Its key before the first binding.
    pub fn first_key(&self) -> u32 {
        *self.0.handle()
    }

    /// A binding to these bytes of a region, under the key that follows `old_key`.
    pub fn binding(
        &self,
        old_key: u32,
        region: &MemoryRegion<D>,
        bytes: core::ops::Range<u32>,
        access: Access,
    ) -> Binding {
        let sge = region.sge(bytes.start as usize, bytes.len() as u32);
        let key = old_key & !0xff | old_key.wrapping_add(1) & 0xff;
        let kind = self.0.parents.1;
        Binding {
            kind,
            old_key,
            key,
            region: sge.key,
            address: sge.address,
            length: sge.length,
            access,
        }
    }
}

impl From<Binding> for Operation {
    fn from(binding: Binding) -> Self {
        Self::Bind(binding)
    }
}
