//! The timed loops. There are two, a stream and a ping-pong, which the options specialise.

mod arrivals;
mod atomics;
mod bandwidth;
mod cpu_load;
mod in_flight;
mod pacer;
pub mod patterns;
mod ping_pong;
mod receiver;
mod sender;
mod stream;
mod team;
mod window;

use core::time::Duration;

pub use bandwidth::{Figures, measure};
pub use cpu_load::CpuLoad;
use ibv_hermit::{Completion, Device, Operation, RemoteAddress, Status};
pub use ping_pong::{Exact, Exchanges, PingPong};
pub use team::Team;
pub use window::Window;

use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::program::Verb;

/// On an unreliable transport whose sender cannot say that it is done, messages still missing after
/// this much silence count as lost. It is longer than TCP takes to give up on a stopped peer.
const SILENCE_MEANS_LOST: Duration = Duration::from_secs(8);
/// How long a receiver waits for more, once the sender has said that it is done.
const LATE_ARRIVALS: Duration = Duration::from_millis(50);

/// What a work request is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// A test message. The tag's `detail` is the number of messages that its completion covers.
    Message,
    /// A receive. The tag's `detail` is the offset of its buffer in the target area.
    Receive,
    Credit,
    Echo,
}

/// The identifier of a work request.
#[derive(Clone, Copy)]
struct Tag {
    purpose: Purpose,
    lane: usize,
    detail: u32,
}

impl Tag {
    #[inline]
    fn id(purpose: Purpose, lane: usize, detail: u32) -> u64 {
        (purpose as u64) << 62 | (lane as u64) << 32 | u64::from(detail)
    }

    /// Returns the tag of a successful completion, or the failure that the completion reports.
    #[inline]
    fn of<D: Device>(completion: &Completion, endpoint: &Endpoint<D>) -> Result<Self> {
        if completion.status != Status::Success {
            // A flush is only a consequence; the asynchronous event gives the cause.
            let cause = (completion.status == Status::Flushed).then(|| endpoint.async_event());
            return Err(cause.flatten().map_or(Failure::Completion(*completion), Failure::Event));
        }
        let purposes = [Purpose::Message, Purpose::Receive, Purpose::Credit, Purpose::Echo];
        let id = completion.id;
        Ok(Self {
            purpose: purposes[(id >> 62) as usize],
            lane: (id << 2 >> 34) as usize,
            detail: id as u32,
        })
    }
}

/// The RDMA operation that the test performs on `target`.
#[inline]
fn operation(options: &Options, target: RemoteAddress) -> Operation {
    match options.program.verb {
        Verb::Write if options.immediate => Operation::WriteWithImmediate(target, 0),
        Verb::Write => Operation::Write(target),
        Verb::Read => Operation::Read(target),
        Verb::Send if options.immediate => Operation::SendWithImmediate(0),
        Verb::Send | Verb::RawEthernet => Operation::Send,
        Verb::Atomic if options.compare_swap => atomics::compare_swap(options, target, 0, 0),
        // Adds 1 to each field of the word.
        Verb::Atomic => {
            atomics::fetch_add(options, target, options.atomic_mask.map_or(1, |mask| mask << 1 | 1))
        }
    }
}

/// The bytes that a message of `size` takes in memory. A frame's size counts the card's checksum.
fn payload_len(options: &Options, size: u32) -> u32 {
    if options.program.is_raw() { size - crate::options::limits::FRAME_CHECKSUM_LEN } else { size }
}
