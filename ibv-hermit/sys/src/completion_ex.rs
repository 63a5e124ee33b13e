//! Completion queues that are read field by field.

use ibv_hermit::DeviceClock;

use crate::errno::*;
use crate::object::state;
use crate::*;

/// The bits of [`ibv_create_cq_wc_flags`] that name the fields of an [`ibv_wc`].
const STANDARD_FIELDS: u64 = 0x7f;

const TIMESTAMPS: u64 = (ibv_create_cq_wc_flags::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP.0
    | ibv_create_cq_wc_flags::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK.0)
    as u64;

/// One moment on a device's clock and on the wall clock.
pub(crate) struct Epoch {
    device: DeviceClock,
    nanos: i128,
}

impl Epoch {
    pub unsafe fn now(context: &Context) -> ibv_hermit::Result<Self> {
        let (device, mut time) = (context.device_clock()?, core::mem::zeroed());
        libc::clock_gettime(libc::CLOCK_REALTIME, &mut time);
        Ok(Self {
            device,
            nanos: i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec),
        })
    }

    fn wall_clock_at(&self, ticks: u64) -> u64 {
        let DeviceClock { ticks: start, khz } = self.device;
        (self.nanos + (i128::from(ticks) - i128::from(start)) * 1_000_000 / i128::from(khz.max(1)))
            as u64
    }
}

/// An `ibv_cq_ex` in which only the function pointers are set.
pub(crate) fn calls() -> ibv_cq_ex {
    ibv_cq_ex {
        start_poll: Some(ibv_start_poll),
        next_poll: Some(ibv_next_poll),
        end_poll: Some(ibv_end_poll),
        read_opcode: Some(ibv_wc_read_opcode),
        read_vendor_err: Some(ibv_wc_read_vendor_err),
        read_byte_len: Some(ibv_wc_read_byte_len),
        read_imm_data: Some(ibv_wc_read_imm_data),
        read_qp_num: Some(ibv_wc_read_qp_num),
        read_src_qp: Some(ibv_wc_read_src_qp),
        read_wc_flags: Some(ibv_wc_read_wc_flags),
        read_slid: Some(ibv_wc_read_slid),
        read_sl: Some(ibv_wc_read_sl),
        read_completion_ts: Some(ibv_wc_read_completion_ts),
        read_completion_wallclock_ns: Some(ibv_wc_read_completion_wallclock_ns),
        read_dlid_path_bits: Some(ibv_wc_read_dlid_path_bits),
        ..Default::default()
    }
}

/// Creates an extended CQ. Tags and VLAN fields are not supported.
pub unsafe fn ibv_create_cq_ex(
    context: *mut ibv_context,
    cq_attr: *mut ibv_cq_init_attr_ex,
) -> Option<*mut ibv_cq_ex> {
    or_none(|| {
        let attr = given(cq_attr)?;
        let has_flags = ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_FLAGS.0;
        let flags = if attr.comp_mask == has_flags { attr.flags } else { 0 };
        let hint = ibv_create_cq_attr_flags::IBV_CREATE_CQ_ATTR_SINGLE_THREADED.0;
        require(attr.comp_mask & !has_flags == 0 && flags & !hint == 0, UNSUPPORTED)?;
        require(attr.wc_flags & !(STANDARD_FIELDS | TIMESTAMPS) == 0, UNSUPPORTED)?;
        let cqe = attr.cqe.try_into()?;
        let vector = attr.comp_vector.try_into()?;
        Ok(create_cq(
            context,
            cqe,
            attr.cq_context,
            attr.channel,
            vector,
            attr.wc_flags & TIMESTAMPS != 0,
        )?
        .cast())
    })
}

/// Casts an extended CQ for the calls that take a plain one.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_cq_ex_to_cq(cq: *mut ibv_cq_ex) -> *mut ibv_cq {
    cq.cast()
}

/// Moves to the oldest completion, or gives `ENOENT`.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    if attr.as_ref().is_some_and(|attr| attr.comp_mask != 0) {
        libc::EINVAL
    } else {
        ibv_next_poll(cq)
    }
}

/// Moves to the next completion, or gives `ENOENT`.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_next_poll(cq: *mut ibv_cq_ex) -> c_int {
    let Ok(Completions { queue, current, epoch }) = state(cq.cast::<ibv_cq>()) else {
        return libc::EINVAL;
    };
    let mut one = [Default::default()];
    let found = match epoch {
        Some(_) => queue.poll_with_timestamp(),
        None => queue.poll(&mut one).map(|count| (count == 1).then_some((one[0], 0))),
    };
    match found {
        Ok(None) => libc::ENOENT,
        Ok(Some((completion, ticks))) => {
            let wc = work_completion(&completion);
            ((*cq).wr_id, (*cq).status) = (wc.wr_id, wc.status);
            *current.lock() = (wc, ticks);
            0
        }
        Err(error) => Errno::from(error).set(),
    }
}

/// Ends a round of polling.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_end_poll(_cq: *mut ibv_cq_ex) {}

unsafe fn current(cq: *mut ibv_cq_ex) -> (ibv_wc, u64) {
    state(cq.cast::<ibv_cq>()).map(|completions| *completions.current.lock()).unwrap_or_default()
}

/// When the current completion came, on the device's clock.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wc_read_completion_ts(cq: *mut ibv_cq_ex) -> u64 {
    current(cq).1
}

/// The same in nanoseconds since 1970, by the device's nominal rate since the queue was made.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wc_read_completion_wallclock_ns(cq: *mut ibv_cq_ex) -> u64 {
    let epoch = state(cq.cast::<ibv_cq>()).ok().and_then(|completions| completions.epoch.as_ref());
    epoch.map_or(0, |epoch| epoch.wall_clock_at(current(cq).1))
}

macro_rules! readers {
    ($($name:ident -> $type:ty = $($field:ident).+;)*) => {$(
        #[doc = concat!("The current completion's `", stringify!($($field).+), "`.")]
        #[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
        pub unsafe extern "C" fn $name(cq: *mut ibv_cq_ex) -> $type {
            current(cq).0.$($field).+.into()
        }
    )*};
}

readers! {
    ibv_wc_read_opcode -> ibv_wc_opcode::Type = opcode;
    ibv_wc_read_vendor_err -> u32 = vendor_err;
    ibv_wc_read_byte_len -> u32 = byte_len;
    ibv_wc_read_imm_data -> __be32 = imm_data_invalidated_rkey_union.imm_data;
    ibv_wc_read_invalidated_rkey -> u32 = imm_data_invalidated_rkey_union.invalidated_rkey;
    ibv_wc_read_qp_num -> u32 = qp_num;
    ibv_wc_read_src_qp -> u32 = src_qp;
    ibv_wc_read_wc_flags -> c_uint = wc_flags;
    ibv_wc_read_slid -> u32 = slid;
    ibv_wc_read_sl -> u8 = sl;
    ibv_wc_read_dlid_path_bits -> u8 = dlid_path_bits;
}
