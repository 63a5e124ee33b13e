//! `--clients`: a server for each client, all on one device.
//!
//! They are coroutines, since threads would hold the core for whole time slices while they poll.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::ptr;
use std::time::Duration;

use corosensei::stack::{STACK_ALIGNMENT, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use hermit_perftest_bench::CLIENT_STACK_LEN;
use hermit_perftest_bench::options::Options;
use hermit_perftest_common::{Console, Environment, announce_listening};
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit_hal::tcp::{Tcp, TcpError};

use crate::stack::Stack;

/// How long the first client is held back for the others. Its own timeout is 10 s.
const LONGEST_GATHERING: Duration = Duration::from_secs(8);
/// The longest halt when no server has had anything to do.
const LONGEST_HALT: Duration = Duration::from_micros(200);

thread_local! {
    /// That of the coroutine which is running.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
}

fn give_way() {
    let yielder = YIELDER.get();
    // SAFETY: only a coroutine calls this, after it has stored its own yielder, which outlives it.
    unsafe { &*yielder }.suspend(());
    YIELDER.set(yielder);
}

struct CallStack(Box<[Cell<u128>]>);

// SAFETY: it is aligned, and lives as long as its coroutine. It has no guard page, but is several times as
// deep as a benchmark's calls, of which none recurses.
unsafe impl corosensei::stack::Stack for CallStack {
    fn base(&self) -> StackPointer {
        self.limit().saturating_add(size_of_val(&*self.0))
    }

    fn limit(&self) -> StackPointer {
        const { assert!(align_of::<u128>() == STACK_ALIGNMENT) };
        NonZero::new(self.0.as_ptr().expose_provenance()).expect("a box is not null")
    }
}

/// What the servers know of each other.
struct Gathering {
    /// The clients that have yet to connect.
    absent: Cell<u16>,
    /// When the others go on without them.
    deadline: Cell<Cycles>,
}

/// One server's connection, and what it has printed.
struct Server<'a, S> {
    stack: &'a S,
    client: usize,
    gathering: &'a Gathering,
    has_client: Cell<bool>,
    /// Each line, and whether it is of standard error.
    lines: RefCell<Vec<(String, bool)>>,
    json: Cell<Option<String>>,
}

impl<S: Stack> Server<'_, S> {
    fn tcp(&self) -> &dyn Tcp {
        self.stack.tcp_of_client(self.client)
    }
}

impl<S: Stack> Tcp for Server<'_, S> {
    ibv_hermit_hal::forward_tcp! {
        |this| this.tcp();
        fn local_address() -> Ipv4Addr;
        fn bind(source: IpAddr) -> Result<(), TcpError>;
        fn listen(port: u16) -> Result<(), TcpError>;
        fn connect(server: SocketAddr) -> Result<(), TcpError>;
        fn send(message: &[u8]) -> Result<bool, TcpError>;
        fn receive(out: &mut [u8]) -> Result<usize, TcpError>;
        fn pending() -> Result<usize, TcpError>;
        fn close() -> ();
    }

    /// A client counts as connected only once all are, so that their tests overlap.
    fn peer(&self) -> Result<Option<IpAddr>, TcpError> {
        let (Gathering { absent, deadline }, context) = (self.gathering, self.stack.context());
        let peer = self.tcp().peer()?;
        if peer.is_some() && !self.has_client.replace(true) {
            absent.set(absent.get() - 1);
            deadline.set(deadline.get().min(context.after(LONGEST_GATHERING)));
        }
        Ok(peer.filter(|_| absent.get() == 0 || context.now() > deadline.get()))
    }

    fn wait(&self, _: Cycles) {
        give_way();
    }
}

impl<S> Console for Server<'_, S> {
    fn output(&self, line: &str) {
        // All that comes before is the same for every server.
        if self.has_client.get() {
            self.lines.borrow_mut().push((line.into(), false));
        }
    }

    fn remark(&self, line: &str) {
        self.lines.borrow_mut().push((line.into(), true));
    }

    fn save(&self, json: &str) {
        self.json.set(Some(json.into()));
    }

    fn listening(&self) {}
}

/// Prints each server's report when it ends, and saves their JSON documents one after the other, in the
/// order of their ports. Returns the highest exit status.
pub fn serve<S: Stack>(
    options: &Options,
    environment: &Environment<'_, S::Device>,
    stack: &S,
) -> u8 {
    let Environment { context, console, .. } = *environment;
    let gathering = &Gathering { absent: options.clients().into(), deadline: NEVER.into() };
    let server = |client: u16| Server {
        stack,
        client: client.into(),
        gathering,
        has_client: false.into(),
        lines: RefCell::default(),
        json: Cell::default(),
    };
    let servers = Vec::from_iter((0..options.clients()).map(server));
    let mut running = Vec::from_iter(servers.iter().map(|server| {
        let run = move |yielder: &Yielder<(), ()>, ()| {
            YIELDER.set(yielder);
            let options = options.for_client(server.client as u16, give_way);
            hermit_perftest_bench::run(
                &options,
                &Environment { tcp: server, console: server, ..*environment },
            )
        };
        let call_stack = CallStack(vec![Cell::new(0); CLIENT_STACK_LEN / size_of::<u128>()].into());
        // SAFETY: the loop below runs it to its end, before what it borrows goes away.
        (server, unsafe { Coroutine::with_stack_unchecked(call_stack, run) })
    }));

    let is_soft = context.attributes().name == "soft0";
    let (mut status, mut is_announced) = (0, false);
    while !running.is_empty() {
        let received = || context.counters().map(|counters| counters.received);
        // Only the software device halts, and a card is slow to give its counters.
        let before = is_soft.then(received);
        running.retain_mut(|(server, coroutine)| {
            let CoroutineResult::Return(own_status) = coroutine.resume(()) else { return true };
            status = status.max(own_status);
            for (line, is_remark) in server.lines.take() {
                if is_remark { console.remark(&line) } else { console.output(&line) }
            }
            false
        });
        if !std::mem::replace(&mut is_announced, true) && status == 0 {
            announce_listening(|line| console.output(line));
            console.listening();
        }
        // One server's poll may have brought in what an earlier one waits for.
        let is_quiet = before.is_some_and(|before| before == received());
        stack.tcp().wait(if is_quiet { context.after(LONGEST_HALT) } else { 0 });
        context.progress();
    }
    let documents = Vec::from_iter(servers.iter().filter_map(|server| server.json.take()));
    if !documents.is_empty() {
        console.save(&documents.join("\n"));
    }
    status
}
