//! What a program can expect of the calls. The same checks run on rdma-core with rxe, on Hermit,
//! and on the simulated device.

pub mod cm;
mod objects;
pub mod rig;
mod traffic;

use std::sync::OnceLock;

/// Whether the calls are those of ibv-hermit-sys.
const IS_OURS: bool = cfg!(any(target_os = "hermit", test));

static ERRNO: OnceLock<fn() -> i32> = OnceLock::new();

fn errno() -> i32 {
    ERRNO.get().unwrap()()
}

pub unsafe fn run(errno: fn() -> i32) {
    ERRNO.get_or_init(|| errno);
    let checks = [
        objects::queries,
        objects::lifetimes,
        objects::transitions,
        objects::lacking_features,
        traffic::operations,
        traffic::refused_requests,
        traffic::regions,
        traffic::datagrams,
        traffic::groups,
        traffic::events,
        traffic::extended_calls,
        cm::connections,
        cm::refusals,
        cm::lookups,
    ];
    for check in checks {
        let rig = rig::Rig::open();
        check(&rig);
        rig.close();
    }
}
