//! The table of system calls. `lacking.txt` names the functions of musl that need any other.

use alloc::format;

use linux_raw_sys::errno::{EINTR, EINVAL, ENOMEM, ENOSYS, EPERM};
use linux_raw_sys::general::*;

use crate::{
    Outcome, checked, complain, files, futex, memory, process, signals, sockets, threads, time,
};

unsafe extern "C" {
    safe fn sys_errno_location() -> *mut i32;
}

/// The calls that `SA_RESTART` starts again.
const RESTARTED: [u32; 7] =
    [__NR_accept, __NR_accept4, __NR_futex, __NR_read, __NR_readv, __NR_recvfrom, __NR_recvmsg];

/// musl and Hermit share one `errno`, so that C reads what a verb has set.
#[unsafe(no_mangle)]
extern "C" fn __errno_location() -> *mut i32 {
    sys_errno_location()
}

/// musl's own name for it.
#[unsafe(no_mangle)]
extern "C" fn ___errno_location() -> *mut i32 {
    sys_errno_location()
}

pub unsafe extern "C" fn answer(number: usize, arguments: &[usize; 6]) -> isize {
    // Hermit's calls set it, and Linux's do not.
    let errno = sys_errno_location();
    let saved = *errno;
    let outcome = loop {
        match dispatch(number as u32, *arguments) {
            Err(EINTR) if RESTARTED.contains(&(number as u32)) && threads::current().restarts() => {
            }
            outcome => break outcome,
        }
    };
    *errno = saved;
    outcome.map_or_else(|errno| -(errno as isize), |result| result as isize)
}

#[expect(non_upper_case_globals, reason = "the names are Linux's")]
unsafe fn dispatch(number: u32, [a, b, c, d, e, f]: [usize; 6]) -> Outcome {
    let fd = a as i32;
    match number {
        __NR_read => checked(hermit_abi::read(fd, b as _, c)),
        __NR_readv => checked(hermit_abi::readv(fd, b as _, c)),
        __NR_write => files::write(fd, crate::array(b as _, c)),
        __NR_writev => files::write(fd, &files::gather(b as _, c)),
        __NR_open => files::open(a as _, b as u32),
        __NR_close => checked(hermit_abi::close(fd)),
        __NR_dup => checked(hermit_abi::dup(fd)),
        __NR_dup2 => checked(ibv_hermit_system::runtime::redirect(fd, b as i32)),
        __NR_lseek => checked(hermit_abi::lseek(fd, b as isize, c as i32)),
        __NR_fcntl => files::control(fd, b as u32, c as u32),
        __NR_ioctl => files::control_device(fd, b as u32, c as _),
        __NR_fstat => files::status(b as _, |out| hermit_abi::fstat(fd, out)),
        __NR_stat | __NR_lstat => files::status(b as _, |out| hermit_abi::stat(a as _, out)),
        __NR_access => files::status(core::ptr::null_mut(), |out| hermit_abi::stat(a as _, out)),
        // Nothing is a symbolic link, which is what `realpath` wants to know.
        __NR_readlink => files::status(core::ptr::null_mut(), |out| hermit_abi::stat(a as _, out))
            .and(Err(EINVAL)),
        __NR_mkdir => checked(hermit_abi::mkdir(a as _, b as u32)),
        __NR_unlink => checked(hermit_abi::unlink(a as _)),
        __NR_rename => files::rename(a as _, b as _),
        __NR_getcwd => files::working_directory(a as _, b),
        // A write returns only when the launcher has it.
        __NR_fsync | __NR_fdatasync => files::control(fd, F_GETFD, 0),
        __NR_eventfd2 => {
            checked(hermit_abi::eventfd(a as u32 as u64, (b as u32 & !O_CLOEXEC) as i16))
        }
        __NR_poll => checked(hermit_abi::poll(a as _, b, c as i32)),
        __NR_select => files::select(fd, [b as _, c as _, d as _], e as _),

        __NR_socket => sockets::create(a as u32, b as u32, c as i32),
        __NR_bind => {
            sockets::with_address(b as _, c as u32, |it, len| hermit_abi::bind(fd, it, len))
        }
        __NR_connect => {
            sockets::with_address(b as _, c as u32, |it, len| hermit_abi::connect(fd, it, len))
        }
        __NR_listen => checked(hermit_abi::listen(fd, b as i32)),
        __NR_accept => sockets::accept(fd, b as _, c as _, 0),
        __NR_accept4 => sockets::accept(fd, b as _, c as _, d as u32),
        __NR_getsockname => {
            sockets::for_address(b as _, c as _, |it, len| hermit_abi::getsockname(fd, it, len))
        }
        __NR_getpeername => {
            sockets::for_address(b as _, c as _, |it, len| hermit_abi::getpeername(fd, it, len))
        }
        __NR_shutdown => checked(hermit_abi::shutdown(fd, b as i32)),
        __NR_sendto => sockets::send(fd, crate::array(b as _, c), d as u32, e as _, f as u32),
        __NR_recvfrom => sockets::receive(fd, b as _, c, d as u32, e as _, f as _),
        __NR_sendmsg => sockets::send_message(fd, &*(b as *const _), c as u32),
        __NR_recvmsg => sockets::receive_message(fd, &mut *(b as *mut _), c as u32),
        __NR_setsockopt => sockets::option(b as u32, c as u32).and_then(|(level, name)| {
            checked(hermit_abi::setsockopt(fd, level, name, d as _, e as u32))
        }),
        __NR_getsockopt => sockets::option(b as u32, c as u32).and_then(|(level, name)| {
            checked(hermit_abi::getsockopt(fd, level, name, d as _, e as _))
        }),

        __NR_mmap => memory::map(b, d as u32),
        __NR_munmap => memory::unmap(a, b),
        __NR_madvise => memory::advise(a as _, b, c as u32),
        // All memory is readable, writable and locked.
        __NR_mprotect | __NR_mlock | __NR_munlock | __NR_mlockall | __NR_munlockall => Ok(0),
        // `malloc` then maps and copies.
        __NR_brk => Ok(0),
        __NR_mremap => Err(ENOMEM),
        __NR_shmget => memory::create_segment(a as i32, b),
        __NR_shmat => memory::attach_segment(a as i32, b),
        __NR_shmctl => memory::control_segment(b as u32),
        __NR_shmdt => memory::unmap(a, usize::MAX),

        __NR_clock_gettime => time::read_clock(a as u32, b as _),
        __NR_clock_getres => time::resolution(a as u32, b as _),
        __NR_nanosleep => time::sleep(CLOCK_MONOTONIC, 0, a as _, b as _),
        __NR_clock_nanosleep => time::sleep(a as u32, b as u32, c as _, d as _),
        __NR_pause => threads::sleep(core::time::Duration::MAX),
        __NR_setitimer => time::set_timer(a as u32, b as _, c as _),
        __NR_getitimer => time::set_timer(a as u32, core::ptr::null(), b as _),

        __NR_futex => futex::call(a as _, b as u32, c as u32, d),
        __NR_arch_prctl => threads::adopt_thread_pointer(a, b as u64),
        __NR_set_tid_address => threads::clear_at_exit(a as _),
        __NR_gettid => Ok(threads::current().id),
        __NR_exit => threads::exit(),
        __NR_sched_yield => threads::yield_now(),
        __NR_sched_getaffinity => threads::affinity(c as _, b),
        __NR_sched_setaffinity => threads::set_affinity(a, crate::array(c as _, b)),
        __NR_getcpu => crate::give(a as _, threads::current().core()),
        // As for a user without the right to real-time priorities.
        __NR_sched_setscheduler | __NR_sched_setparam => Err(EPERM),

        __NR_rt_sigaction => signals::set_action(a, b as _, c as _),
        __NR_rt_sigprocmask => signals::set_mask(a as u32, b as _, c as _),
        __NR_rt_sigtimedwait => signals::wait(*(a as *const u64), b as _, c as _),
        __NR_kill => signals::send_to_process(a as i32, b),
        __NR_tkill => signals::send_to_thread(a, b),

        __NR_exit_group => process::exit(a as i32),
        __NR_getpid => Ok(threads::MAIN),
        __NR_getppid | __NR_getuid | __NR_geteuid | __NR_getgid | __NR_getegid => Ok(0),
        __NR_getrandom => checked(hermit_abi::read_entropy(a as _, b, 0)),
        __NR_uname => process::name_system(a as _),
        __NR_sysinfo => process::describe_system(a as _),
        __NR_prlimit64 => process::limits(b as u32, d as _),
        __NR_prctl => process::control(a as u32),

        // musl tries these and does without them.
        __NR_membarrier | __NR_set_robust_list | __NR_get_robust_list => Err(ENOSYS),
        _ => {
            complain(&format!("ibv-hermit: Hermit lacks Linux's system call {number}\n"));
            Err(ENOSYS)
        }
    }
}
