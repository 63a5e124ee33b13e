//! The part of an endpoint that one thread's loop drives.

use core::ops::Range;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{Completion, Device};

use super::{Endpoint, Port};
use crate::failure::Result;
use crate::options::Options;

/// Some lanes and their CQ, or with `-O` their two CQs.
pub struct Share<'a, D: Device> {
    pub lanes: Range<usize>,
    port: &'a Port<D>,
    second: Option<&'a Port<D>>,
    second_is_polled_first: bool,
    /// Whether the first thread has the same device. Only that thread then does the device's chores,
    /// which take its locks.
    is_served_by_another: bool,
}

impl<'a, D: Device> Share<'a, D> {
    pub fn of_thread(endpoint: &'a Endpoint<D>, options: &Options, thread: usize) -> Self {
        let count = endpoint.lanes.len() / options.threads();
        let lanes = thread * count..(thread + 1) * count;
        let port = endpoint.port(lanes.start);
        let is_same_device = core::ptr::eq(port.context.device(), endpoint.context.device());
        Self {
            lanes,
            port,
            second: endpoint.others.first().filter(|_| options.two_ports),
            second_is_polled_first: false,
            is_served_by_another: thread > 0 && is_same_device,
        }
    }

    #[inline]
    pub fn poll(&mut self, completions: &mut [Completion]) -> Result<usize> {
        match self.second {
            None => Ok(self.port.cq.poll(completions)?),
            Some(second) => self.poll_both(second, completions),
        }
    }

    /// The ports take turns to be first, so that neither starves.
    #[inline(never)]
    fn poll_both(&mut self, second: &Port<D>, completions: &mut [Completion]) -> Result<usize> {
        let ports =
            if self.second_is_polled_first { [second, self.port] } else { [self.port, second] };
        self.second_is_polled_first ^= true;
        let mut count = 0;
        for port in ports {
            count += port.cq.poll(&mut completions[count..])?;
        }
        Ok(count)
    }

    /// Waits until a completion may have arrived or, with `for_memory`, also a remote write.
    #[inline]
    pub fn wait(&self, deadline: Cycles, for_memory: bool) -> Result<()> {
        match self.second {
            None if self.is_served_by_another => core::hint::spin_loop(),
            None => self.port.wait(deadline, for_memory)?,
            // Halting on one device would miss traffic on the other, so both are polled.
            Some(second) => {
                let now = self.port.context.now();
                self.port.context.idle(now);
                second.context.idle(now);
            }
        }
        Ok(())
    }
}
