//! Event channels.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr::null_mut;

use super::{advance, with_cm};
use crate::errno::*;
use crate::lock::Lock;
use crate::object::{self, handle, state};
use crate::waiting::Waiter;
use crate::*;

handle!(rdma_event_channel: Channel);
// The state is the private data, to which the event points.
handle!(rdma_cm_event: Vec<u8>);

#[derive(Clone)]
pub(crate) struct Channel {
    events: Arc<Lock<VecDeque<*mut rdma_cm_event>>>,
    waiter: Waiter,
}

/// Queues an event for its identifier's channel.
pub(super) unsafe fn announce(mut event: rdma_cm_event, private_data: Vec<u8>) -> Result {
    if !private_data.is_empty() {
        // `conn` and `ud` both start with these two fields, so this serves both port spaces.
        event.param.conn.private_data = private_data.as_ptr().cast();
        event.param.conn.private_data_len = private_data.len() as u8;
    }
    let channel = state((*event.id).channel)?;
    channel.events.lock().push_back(object::create(event, private_data, None));
    Ok(())
}

/// Removes an identifier's events from its channel, including a listener's connection requests.
pub(super) unsafe fn withdraw(id: *mut rdma_cm_id) -> VecDeque<*mut rdma_cm_event> {
    let Ok(channel) = state((*id).channel) else { return VecDeque::new() };
    let mut events = channel.events.lock();
    let (own, others) =
        events.drain(..).partition(|&event| (*event).id == id || (*event).listen_id == id);
    *events = others;
    own
}

/// Moves an identifier to another channel, with its events and their requests.
pub(super) unsafe fn migrate(id: *mut rdma_cm_id, to: *mut rdma_event_channel) -> Result {
    let target = state(to)?;
    for event in withdraw(id) {
        target.events.lock().push_back(event);
        if (*event).id != id {
            migrate((*event).id, to)?;
        }
    }
    (*id).channel = to;
    Ok(())
}

pub(super) unsafe fn has_events(channel: *mut rdma_event_channel) -> bool {
    state(channel).is_ok_and(|channel| !channel.events.lock().is_empty())
}

pub(super) fn create_channel() -> *mut rdma_event_channel {
    let events = Arc::new(Lock::new(VecDeque::new()));
    let watched = events.clone();
    let waiter = Waiter::new(Box::new(move || {
        advance();
        !watched.lock().is_empty()
    }));
    object::create(rdma_event_channel { fd: waiter.fd() }, Channel { events, waiter }, None)
}

pub(super) unsafe fn next_event(channel: *mut rdma_event_channel) -> Result<*mut rdma_cm_event> {
    // A thread may still wait here when the channel is destroyed. As on Linux, it goes on waiting.
    let channel = state(channel)?.clone();
    let context = with_cm(|cm| cm.context())?;
    channel.waiter.wait(context, waiting::SHORTEST_SLEEP, |deadline| {
        let next = with_cm(|cm| cm.sort_events().map(|()| channel.events.lock().pop_front()));
        if next == Ok(None) {
            waiting::sleep(context, deadline);
        }
        next.transpose()
    })?
}

/// Creates an event channel.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    or_null(|| with_cm(|_| Ok(create_channel())))
}

/// Destroys an event channel. Its identifiers must be destroyed first.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) {
    object::destroy(channel).ok();
}

/// Waits for the channel's next event.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    event: *mut *mut rdma_cm_event,
) -> c_int {
    or_minus_one(|| {
        give(event, null_mut())?;
        give(event, next_event(channel)?)
    })
}

/// Frees an event.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    or_minus_one(|| object::destroy(event).map(drop))
}
