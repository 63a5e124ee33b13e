//! The start and the end of the program, and what it can ask about its system.

use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::mem::zeroed;
use core::ptr::null_mut;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use ibv_hermit_system::runtime;
use linux_raw_sys::auxvec::{AT_NULL, AT_PAGESZ, AT_PHDR, AT_PHENT, AT_PHNUM};
use linux_raw_sys::elf::Elf_Ehdr;
use linux_raw_sys::errno::EINVAL;
use linux_raw_sys::general::{RLIMIT_NOFILE, rlimit64};
use linux_raw_sys::system::{new_utsname, sysinfo};
use spin::Once;

use crate::{Outcome, complain, futex, give, memory, threads};

/// A C program's `main`.
pub type Main = unsafe extern "C" fn(i32, *mut *mut c_char) -> i32;

/// Linux's usual size, and one for a guest with little memory.
const MAIN_STACKS: [usize; 2] = [8 << 20, 1 << 20];
const NAME_VARIABLE: &[u8] = b"IBV_HERMIT_PROGRAM=";
const LINE_BUFFERED: i32 = 1;
const PR_SET_NAME: u32 = 15;
const RUNNING: u32 = u32::MAX;

static MAIN: Once<Main> = Once::new();
static STATUS: AtomicU32 = AtomicU32::new(RUNNING);

unsafe extern "C" {
    static __ehdr_start: Elf_Ehdr;
    static stdout: *mut u8;
    fn __libc_start_main(
        main: unsafe extern "C" fn(i32, usize, usize) -> i32,
        argc: i32,
        argv: *mut usize,
    ) -> i32;
    fn pthread_testcancel();
    fn setvbuf(stream: *mut u8, buffer: *mut u8, mode: i32, len: usize) -> i32;
    fn sys_program_variables() -> *const *const c_char;
}

/// Whether the program is one of C.
pub fn has_started() -> bool {
    MAIN.is_completed()
}

unsafe extern "C" fn enter_main(argc: i32, argv: usize, variables: usize) -> i32 {
    // Somebody may be watching, although the launcher's channel is no terminal.
    setvbuf(stdout, null_mut(), LINE_BUFFERED, 0);
    // A `main` may take the variables too, and one that does not ignores them.
    let main: unsafe extern "C" fn(i32, usize, usize) -> i32 = core::mem::transmute(*MAIN.wait());
    main(argc, argv, variables)
}

/// What Linux puts on a new program's stack: the arguments, the variables and the auxiliary vector.
unsafe fn start_vector(arguments: Vec<String>) -> &'static mut [usize] {
    let word = |word| CString::new(word).unwrap_or_default().into_raw() as usize;
    let mut vector: Vec<_> = arguments.into_iter().map(word).chain([0]).collect();
    let variables = sys_program_variables();
    for variable in (0..).map(|index| *variables.add(index)).take_while(|it| !it.is_null()) {
        if CStr::from_ptr(variable).to_bytes().starts_with(NAME_VARIABLE) && vector[0] != 0 {
            vector[0] = variable as usize + NAME_VARIABLE.len();
        }
        vector.push(variable as usize);
    }
    vector.push(0);
    let auxiliary = [
        (AT_PHDR, &raw const __ehdr_start as usize + __ehdr_start.e_phoff),
        (AT_PHENT, __ehdr_start.e_phentsize.into()),
        (AT_PHNUM, __ehdr_start.e_phnum.into()),
        (AT_PAGESZ, memory::PAGE),
        (AT_NULL, 0),
    ];
    vector.extend(auxiliary.into_iter().flat_map(|(key, value)| [key as usize, value]));
    vector.leak()
}

/// Starts musl and `main` on a thread of their own, and returns the status when the program exits.
/// A program can do this once.
pub unsafe fn run(main: Main, arguments: Vec<String>) -> i32 {
    assert!(!has_started(), "the C library can start only once");
    MAIN.call_once(|| main);
    threads::TEST_CANCEL.call_once(|| pthread_testcancel);
    runtime::set_interruptions(threads::interruptions);
    let (argc, argv) = (arguments.len() as i32, start_vector(arguments).as_mut_ptr());
    let start = move || _ = __libc_start_main(enter_main, argc, argv);
    if !MAIN_STACKS.into_iter().any(|len| threads::spawn(len, |_| (), start).is_ok()) {
        complain("error: there is no memory for the program's stack; raise --memory\n");
        return 1;
    }
    while STATUS.load(SeqCst) == RUNNING {
        _ = futex::wait(&STATUS, RUNNING, Duration::MAX);
    }
    STATUS.load(SeqCst) as i32
}

pub fn exit(status: i32) -> ! {
    _ = STATUS.compare_exchange(RUNNING, status as u8 as u32, SeqCst, SeqCst);
    _ = futex::wake(&STATUS, 1);
    loop {
        _ = threads::sleep(Duration::MAX);
    }
}

pub unsafe fn name_system(out: *mut new_utsname) -> Outcome {
    let field = |text: &str| {
        core::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0) as c_char)
    };
    let release = field(env!("CARGO_PKG_VERSION"));
    give(
        out,
        new_utsname {
            sysname: field("Hermit"),
            nodename: field("hermit"),
            machine: field("x86_64"),
            release,
            ..zeroed()
        },
    )
}

/// Hermit does not tell its memory, which therefore shows as none.
pub unsafe fn describe_system(out: *mut sysinfo) -> Outcome {
    give(
        out,
        sysinfo { uptime: runtime::uptime().as_secs() as i64, procs: 1, mem_unit: 1, ..zeroed() },
    )
}

/// Nothing is limited. Programs size their tables by the limit of descriptors, so that is a number.
pub unsafe fn limits(resource: u32, out: *mut rlimit64) -> Outcome {
    let limit = if resource == RLIMIT_NOFILE { 1 << 16 } else { u64::MAX };
    give(out, rlimit64 { rlim_cur: limit, rlim_max: limit })
}

/// A thread may name itself, though nothing shows the name.
pub fn control(operation: u32) -> Outcome {
    if operation == PR_SET_NAME { Ok(0) } else { Err(EINVAL) }
}
