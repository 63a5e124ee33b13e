//! UMR requests, which bind and invalidate a memory window.

use ibv_hermit::{Access, Binding, Error, Operation, Result, SendRequest, WindowType};

use super::send::{Posted, SendQueue};
use super::{Qp, SEGMENT, WQEBB_SIZE};
use crate::Bus;
use crate::hca::Hca;
use crate::keys::{ANY_QP, WINDOW_OCTWORDS};

/// The control and UMR segments, the key's context, and the list with the region's key.
pub const LONGEST_UMR: usize = 3 * WQEBB_SIZE;

// The UMR segment's flags.
const INLINE_LIST: u8 = 1 << 7;
const CHECK_FREE: u8 = 1 << 5;
const HAS_LIST_OFFSET: u8 = 1 << 4;
const CHECK_QP: u8 = 1 << 3;

// The fields of the key's context that a request changes.
const RANGE: u64 = 1 | 1 << 6;
const VARIANT: u64 = 1 << 13;
const QP: u64 = 1 << 14;
const RIGHTS: u64 = 0xf << 18;
const FREE: u64 = 1 << 29;

/// In the context's first byte.
const IS_FREE: u8 = 1 << 6;

/// All that follows the control segment, and how much of it counts.
fn encode(binding: &Binding, qp: u32) -> ([u8; LONGEST_UMR - SEGMENT], usize) {
    let is_type_two = binding.kind == WindowType::Two;
    let mut bytes = [0; LONGEST_UMR - SEGMENT];
    let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
    let [context, list] = [WQEBB_SIZE - SEGMENT, 2 * WQEBB_SIZE - SEGMENT];
    let mut flags = INLINE_LIST | HAS_LIST_OFFSET;
    let mut mask = FREE | VARIANT | if is_type_two { QP } else { 0 };
    let mut owner = ANY_QP;
    if binding.length == 0 {
        flags |= if is_type_two { CHECK_QP } else { 0 };
        put(context, &[IS_FREE]);
    } else {
        if is_type_two {
            (flags, owner) = (flags | CHECK_FREE, qp);
        }
        mask |= RANGE | RIGHTS;
        let rights =
            [Access::LOCAL_WRITE, Access::REMOTE_READ, Access::REMOTE_WRITE, Access::REMOTE_ATOMIC];
        let bit = |(place, right)| u8::from(binding.access.contains(right)) << place;
        put(4, &WINDOW_OCTWORDS.to_be_bytes());
        put(context + 2, &[(3..).zip(rights).map(bit).sum()]);
        put(context + 16, &binding.address.to_be_bytes());
        put(context + 24, &u64::from(binding.length).to_be_bytes());
        put(list, &binding.length.to_be_bytes());
        put(list + 4, &binding.region.to_be_bytes());
        put(list + 8, &binding.address.to_be_bytes());
    }
    put(0, &[flags]);
    put(8, &mask.to_be_bytes());
    put(context + 4, &(owner << 8 | binding.key & 0xff).to_be_bytes());
    (bytes, if binding.length == 0 { list } else { list + WQEBB_SIZE })
}

impl<B: Bus> Hca<B> {
    /// Writes the WQE of a request for a window, which the queue must allow.
    #[cold]
    pub(super) fn write_umr(
        &self,
        qp: &Qp<B>,
        queue: &mut SendQueue<B::Mmio>,
        request: &SendRequest<'_>,
    ) -> Result<Posted> {
        let binding = match request.operation {
            _ if request.payload.length() > 0 => {
                return Err(Error::Invalid("a request for a window takes no payload"));
            }
            Operation::Bind(binding) => binding,
            Operation::Invalidate(old_key) => Binding {
                kind: WindowType::Two,
                old_key,
                key: old_key,
                region: 0,
                address: 0,
                length: 0,
                access: Access::empty(),
            },
            _ => unreachable!("no other operation is of that class"),
        };
        if binding.length > 0 && !self.allows_window(binding.region, binding.access) {
            return Err(Error::Invalid("the region does not allow this window"));
        }
        let (bytes, len) = encode(&binding, qp.number());
        let mut wqe = queue.wqe()?;
        // SAFETY: a queue that allows windows has room for their WQEs.
        unsafe {
            wqe.push_bytes([], &bytes[..len]);
            Ok(queue.finish_measured(wqe, request, 0))
        }
    }
}
