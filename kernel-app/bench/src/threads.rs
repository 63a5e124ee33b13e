//! What a test has besides its first device: a second port, or more threads.

use alloc::string::String;

use ibv_hermit::{Context, Device};

use crate::loops::Team;
use crate::options::Options;

/// Runs its first argument on each further thread, with that thread's number from 1 on, while the
/// caller runs the second. It returns when all are done, or fails before any has started.
pub type RunThreads<'a> =
    &'a dyn Fn(&(dyn Fn(usize) + Sync), &mut dyn FnMut()) -> Result<(), String>;

/// What the system provides for `--threads`.
pub struct Threads<'a, D> {
    /// The device of each thread but the first. It may be the first one's again.
    pub contexts: &'a [Context<D>],
    /// Starts the threads.
    pub run: RunThreads<'a>,
    /// Passes some milliseconds on a thread that has no work, and keeps its device answering the peer.
    pub rest: fn(&Context<D>),
}

/// Has the other threads follow a team, while the caller leads it. Only what makes this needs a device
/// that threads can share.
pub(crate) type Fork<'a, D> = &'a dyn Fn(&Team<'_, D>, &mut dyn FnMut()) -> Result<(), String>;

pub(crate) struct Others<'a, D: Device> {
    /// The device of the second port, or that of each further thread.
    pub contexts: &'a [Context<D>],
    pub fork: Option<Fork<'a, D>>,
}

impl<'a, D: Device> Others<'a, D> {
    pub fn of_ports(second: Option<&'a Context<D>>) -> Self {
        Self { contexts: second.map_or(&[], core::slice::from_ref), fork: None }
    }

    pub fn second_port(&self, options: &Options) -> Option<&'a Context<D>> {
        self.contexts.first().filter(|_| options.two_ports)
    }
}
