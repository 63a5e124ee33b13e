//! Identifiers: creation and destruction, options, and how synchronous ones wait.

use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::net::IpAddr;

use ibv_hermit_cm::{Id, PortSpace, Remote};
use rdma_cm_event_type::*;
use rdma_port_space::*;

use super::channel::{create_channel, migrate, next_event, withdraw};
use super::{Cm, with_cm};
use crate::errno::*;
use crate::object::{self, handle, state};
use crate::*;

/// The exponent for an ACK timeout of 0.5 s, which Linux uses on RoCE.
const DEFAULT_ACK_TIMEOUT: u8 = 17;

handle!(rdma_cm_id: UnsafeCell<Identifier>);

#[derive(Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    New,
    Bound,
    Listening,
    AddressResolved,
    RouteResolved,
    Connecting,
    /// The program has yet to move its own queue pair and call `rdma_establish`.
    Replied,
    Asked(Remote),
    Accepting,
    Connected,
    Over,
}

#[derive(Default)]
pub(crate) struct Identifier {
    pub(super) stage: Stage,
    pub(super) managed: Option<Id>,
    /// Whether the identifier owns its channel, and each call waits for its own event.
    pub(super) is_synchronous: bool,
    /// The port that the identifier has bound. `None` for a request, which shares its listener's.
    pub(super) port: Option<u16>,
    /// Whether a listener on all addresses of IPv6 leaves out those of IPv4.
    pub(super) is_one_family: bool,
    /// The multicast groups that it has joined, each with whether its queue pair is attached.
    pub(super) groups: Vec<(IpAddr, bool)>,
    pub(super) type_of_service: u8,
    pub(super) ack_timeout: u8,
    pub(super) path: ibv_sa_path_rec,
    /// On a listening endpoint: the attributes of the QP that is created for each request.
    pub(super) template: Option<ibv_qp_init_attr>,
}

/// The state of an identifier that is not null. Borrow it for one statement only.
pub(super) unsafe fn own<'a>(id: *mut rdma_cm_id) -> &'a mut Identifier {
    &mut *state(id).unwrap_unchecked().get()
}

/// Runs a call under the manager's lock, if the identifier is not null.
pub(super) unsafe fn with_id<T>(
    id: *mut rdma_cm_id,
    call: impl FnOnce(&mut Cm) -> Result<T>,
) -> Result<T> {
    state(id).and_then(|_| with_cm(call))
}

pub(super) unsafe fn port_space(id: *mut rdma_cm_id) -> PortSpace {
    if (*id).ps == RDMA_PS_UDP { PortSpace::Udp } else { PortSpace::Tcp }
}

pub(super) fn transport(ps: rdma_port_space::Type) -> ibv_qp_type::Type {
    if ps == RDMA_PS_UDP { ibv_qp_type::IBV_QPT_UD } else { ibv_qp_type::IBV_QPT_RC }
}

pub(super) fn create_id(
    channel: *mut rdma_event_channel,
    context: *mut c_void,
    ps: rdma_port_space::Type,
) -> *mut rdma_cm_id {
    let is_synchronous = channel.is_null();
    let channel = if is_synchronous { create_channel() } else { channel };
    let visible = rdma_cm_id { channel, context, ps, qp_type: transport(ps), ..Default::default() };
    let own = Identifier { is_synchronous, ack_timeout: DEFAULT_ACK_TIMEOUT, ..Default::default() };
    object::create(visible, UnsafeCell::new(own), None)
}

pub(super) unsafe fn forget_event(id: *mut rdma_cm_id) {
    object::destroy(core::mem::take(&mut (*id).event)).ok();
}

/// On a synchronous identifier, waits for the call's event and leaves it in `id->event`.
pub(super) unsafe fn complete(id: *mut rdma_cm_id) -> Result {
    if !with_id(id, |_| Ok(own(id).is_synchronous))? {
        return Ok(());
    }
    forget_event(id);
    (*id).event = next_event((*id).channel)?;
    match *(*id).event {
        rdma_cm_event { status: 0, .. } => Ok(()),
        rdma_cm_event { event: RDMA_CM_EVENT_REJECTED, .. } | rdma_cm_event { status: 1.., .. } => {
            Err(Errno(libc::ECONNREFUSED))
        }
        rdma_cm_event { status, .. } => Err(Errno(-status)),
    }
}

impl Cm {
    pub(super) unsafe fn manage(&mut self, id: *mut rdma_cm_id, managed: Id) {
        own(id).managed = Some(managed);
        self.identifiers.insert(managed, id);
    }

    unsafe fn destroy(&mut self, id: *mut rdma_cm_id) {
        if let Some(managed) = own(id).managed {
            self.identifiers.remove(&managed);
            // Ignore a failure to notify the peer: the identifier is destroyed in any case.
            self.manager.destroy(managed).ok();
        }
        if let Some(port) = own(id).port {
            self.bound.remove(&((*id).ps, port));
        }
        for event in withdraw(id) {
            if (*event).id != id {
                self.destroy((*event).id);
            }
            rdma_ack_cm_event(event);
        }
        forget_event(id);
        if own(id).is_synchronous {
            rdma_destroy_event_channel((*id).channel);
        }
        object::destroy(id).ok();
    }
}

/// Creates an identifier in the TCP or UDP port space. Without a channel it is synchronous.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    id: *mut *mut rdma_cm_id,
    context: *mut c_void,
    ps: rdma_port_space::Type,
) -> c_int {
    or_minus_one(|| {
        require(!matches!(ps, RDMA_PS_IB | RDMA_PS_IPOIB), UNSUPPORTED)?;
        require(matches!(ps, RDMA_PS_TCP | RDMA_PS_UDP) && !id.is_null(), INVALID)?;
        with_cm(|_| give(id, create_id(channel, context, ps)))
    })
}

/// Destroys an identifier and its unread events. A connected or waiting peer is told.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    or_minus_one(|| {
        with_id(id, |cm| {
            cm.destroy(id);
            Ok(())
        })
    })
}

/// Moves an identifier to another channel, or with null makes it synchronous.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_migrate_id(
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> c_int {
    or_minus_one(|| {
        with_id(id, |_| {
            let old = (*id).channel;
            let was_synchronous = own(id).is_synchronous;
            require(!(was_synchronous && (channel.is_null() || channel == old)), INVALID)?;
            migrate(id, if channel.is_null() { create_channel() } else { channel })?;
            own(id).is_synchronous = channel.is_null();
            if was_synchronous {
                forget_event(id);
                rdma_destroy_event_channel(old);
            }
            Ok(())
        })
    })
}

/// Sets the type of service, the ACK timeout or `AFONLY`. A port can always be reused at once, whatever
/// `REUSEADDR` says.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    level: c_int,
    optname: c_int,
    optval: *mut c_void,
    optlen: usize,
) -> c_int {
    let byte = || require(optlen == 1, INVALID).and_then(|()| given(optval.cast::<u8>()).copied());
    let switch = || {
        require(optlen == size_of::<c_int>(), INVALID)
            .and_then(|()| Ok(*given(optval.cast::<c_int>())? != 0))
    };
    or_minus_one(|| {
        with_id(id, |_| match (level, optname) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => {
                byte().map(|byte| own(id).type_of_service = byte)
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => {
                require((*id).ps == RDMA_PS_TCP && byte()? < 32, INVALID)?;
                byte().map(|byte| own(id).ack_timeout = byte)
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => switch().map(drop),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => {
                switch().map(|is_on| own(id).is_one_family = is_on)
            }
            (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) => Err(UNSUPPORTED),
            _ => Err(Errno(libc::ENOSYS)),
        })
    })
}
