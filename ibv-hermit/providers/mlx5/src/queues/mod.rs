//! The queues of the data path. WQEs and CQEs are laid out as in rdma-core's `mlx5dv.h`.

mod commands;
mod completion;
mod cqe;
mod doorbell;
mod operations;
mod pair;
mod poll;
mod post;
mod rate;
mod receive;
mod ring;
mod scatter;
mod send;
mod service;
mod shared;
mod target;
mod template;
mod tracker;
mod transitions;
mod windows;
mod write_combining;

pub use completion::Cq;
pub(crate) use completion::MAX_CQ_SIZE;
pub(crate) use doorbell::Doorbells;
pub(crate) use pair::Engine;
pub use pair::Qp;
pub(crate) use post::{MAX_INLINE_HEADERS, MAX_SGE};
pub(crate) use rate::Rates;
pub(crate) use receive::ReceiveShape;
pub(crate) use ring::Ring;
pub(crate) use service::Service;
pub use shared::Srq;
pub(crate) use shared::XrcStandIn;
pub(crate) use tracker::{MAX_QUEUES, Trackers};

/// Old firmware returns the results of atomics only big-endian, which no program expects.
const ATOMICS_IN_HOST_ORDER: &str = "atomics in the host's byte order; newer firmware may";

/// WQEs are made of segments of this many bytes.
const SEGMENT: usize = 16;
/// The bytes in a WQE basic block (WQEBB), the unit in which a send queue counts.
const WQEBB_SIZE: usize = 64;

/// Two big-endian 64-bit words.
type Segment = [u64; 2];

/// Encodes an SGE as a WQE's data segment.
#[inline(always)]
fn data_segment(sge: &ibv_hermit::Sge) -> Segment {
    [u64::from(sge.length.to_be()) | u64::from(sge.key.to_be()) << 32, sge.address.to_be()]
}

/// Rebuilds the slow path's `Result`, so that it does not share a return slot with the fast path.
/// The compiler can then keep the fast path's result in registers.
#[inline(always)]
fn apart<T, E>(result: Result<T, E>) -> Result<T, E> {
    #[expect(clippy::needless_question_mark, reason = "taking it apart is the purpose")]
    Ok(result?)
}

const _: () = assert!(cfg!(target_endian = "little"));
