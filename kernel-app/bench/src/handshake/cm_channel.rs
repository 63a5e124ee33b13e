//! The handshake's connection under `-z` and `-R`: an RC queue pair on which each message is one
//! send. It stands in for TCP, and its manager also serves the test's own queue pairs.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    Access, Buffer, Completion, CompletionKind, CompletionQueue, Context, Device, Error,
    MemoryRegion, Operation, Payload, QpConfig, QueuePair, ReceiveRequest, Result, Retries,
    SendRequest, Status, Transition, Transport,
};
use ibv_hermit_cm::{Event, EventKind, Id, Manager, Parameters, PortSpace, Rejection};
use ibv_hermit_hal::tcp::{Tcp, TcpError};

use crate::failure::{self, Failure};
use crate::gids::CmSource;
use crate::options::Options;

/// Stock perftest requests all its connections at once.
const BACKLOG: u32 = 16384;
/// The protocol has one message in flight at a time; a peer that sends more gets an RNR NAK.
const MESSAGE_LEN: usize = 2048;
const LINGER: Duration = Duration::from_millis(1500);
/// With its retries this waits about 14 s. Soft-RoCE with a thousand QPs can stall for longer than
/// the usual 2 s, and the TCP that this channel replaces would wait too.
const ACK_TIMEOUT: u8 = 17;

fn parameters() -> Parameters<'static> {
    let retries = Retries { timeout: ACK_TIMEOUT, ..Retries::default() };
    Parameters { retries, ..Parameters::default() }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Listening,
    Connecting,
    Established(IpAddr),
    Ended(TcpError),
}

pub struct CmChannel<D: Device> {
    context: Context<D>,
    state: RefCell<State<D>>,
}

struct State<D: Device> {
    manager: Manager<D>,
    qp: QueuePair<D>,
    cq: CompletionQueue<D>,
    /// The receive buffer, followed by the send buffer.
    buffers: MemoryRegion<D>,
    port: u8,
    phase: Phase,
    own: Option<Id>,
    /// Why the server rejected the channel, if no `TcpError` describes the reason.
    rejection: Option<Rejection>,
    sending: bool,
    /// The part of the latest message that has not been read.
    unread: core::ops::Range<usize>,
    /// The test's own connections, and their events.
    others: Vec<Id>,
    other_events: VecDeque<Event>,
}

impl<D: Device> State<D> {
    fn post_receive(&self) -> Result<()> {
        let payload = Payload::Buffer(self.buffers.sge(0, MESSAGE_LEN as u32));
        Ok(self.qp.post_receive([ReceiveRequest { id: 0, payload }])?)
    }

    /// Makes the QP ready for a connection, and forgets one that has failed.
    fn start_afresh(&mut self) -> Result<()> {
        if let Some(failed) = self.own.take() {
            self.manager.destroy(failed)?;
            self.qp.modify(Transition::Reset)?;
            while self.cq.poll(&mut [Completion::default()])? == 1 {}
        }
        self.phase = Phase::Connecting;
        self.qp.modify(Transition::Init { port: self.port, access: Access::empty(), qkey: 0 })?;
        self.post_receive()
    }

    fn end(&mut self, cause: TcpError) {
        if !matches!(self.phase, Phase::Ended(_)) {
            self.phase = Phase::Ended(cause);
        }
    }

    fn take_event(&mut self, event: Event) -> Result<()> {
        match event.kind {
            EventKind::ConnectRequest(..)
                if self.phase == Phase::Listening && self.own.is_none() =>
            {
                self.own = Some(event.id);
                // The handshake's messages have at most 320 bytes, so the path MTU does not matter.
                self.manager.accept_any_mtu(event.id, &self.qp, &parameters())?;
            }
            _ if self.own != Some(event.id) => self.other_events.push_back(event),
            EventKind::Established(remote) => self.phase = Phase::Established(remote.address.ip()),
            EventKind::Rejected(Rejection::NoListener, _) => self.end(TcpError::Refused),
            EventKind::Rejected(why, _) => {
                self.rejection = Some(why);
                self.end(TcpError::Closed);
            }
            EventKind::Unreachable => self.end(TcpError::Silent),
            _ => self.end(TcpError::Closed),
        }
        Ok(())
    }

    /// Polls the connection manager before the CQ, so that a message that arrived just before the
    /// peer disconnected is not missed.
    fn process_events(&mut self) -> Result<()> {
        while let Some(event) = self.manager.poll()? {
            self.take_event(event)?;
        }
        let mut completion = [Completion::default()];
        while self.cq.poll(&mut completion)? == 1 {
            let [Completion { kind, status, length, .. }] = completion;
            self.sending &= kind != CompletionKind::Send;
            match status {
                Status::Success if kind == CompletionKind::Send => {}
                Status::Success if length == 0 => self.post_receive()?,
                Status::Success => self.unread = 0..length as usize,
                Status::RetryExceeded => self.end(TcpError::Silent),
                _ => self.end(TcpError::Closed),
            }
        }
        Ok(())
    }
}

impl<D: Device> CmChannel<D> {
    pub fn new(context: &Context<D>, options: &Options) -> failure::Result<Self> {
        let port = options.port;
        let source = CmSource::choose(context, port, options)?;
        let mut manager = Manager::new(context, port, source.index)?;
        if !source.is_named {
            manager.use_all_addresses();
        }
        let pd = context.create_pd()?;
        let cq = context.create_cq(2)?;
        let buffers = pd.register(Buffer::new(2 * MESSAGE_LEN)?, Access::LOCAL_WRITE)?;
        let qp = pd.create_qp(&QpConfig::new(Transport::Rc, &cq, 1))?;

        let mut state = State {
            manager,
            qp,
            cq,
            buffers,
            port,
            phase: Phase::Connecting,
            own: None,
            rejection: None,
            sending: false,
            unread: 0..0,
            others: Vec::new(),
            other_events: VecDeque::new(),
        };
        state.start_afresh()?;
        Ok(Self { context: context.clone(), state: state.into() })
    }

    /// Processes pending events, and returns the state.
    fn state(&self) -> core::cell::RefMut<'_, State<D>> {
        let mut state = self.state.borrow_mut();
        if state.process_events().is_err() {
            state.end(TcpError::Closed);
        }
        state
    }

    /// The failure to report if the server rejected the connection.
    pub fn failure(&self) -> Option<Failure> {
        let why = self.state.borrow().rejection?;
        Some(Failure::Plain(format!(
            "the server rejected the rdma_cm connection ({why}); check that it is perftest, and has no other client"
        )))
    }

    pub fn with_manager<T>(&self, call: impl FnOnce(&mut Manager<D>) -> T) -> T {
        call(&mut self.state.borrow_mut().manager)
    }

    /// Registers one of the test's connections, to be disconnected when the channel closes.
    pub fn adopt(&self, id: Id) {
        self.state.borrow_mut().others.push(id);
    }

    /// The oldest event that is not the channel's own.
    pub fn next_event(&self) -> Option<Event> {
        self.state().other_events.pop_front()
    }

    /// Waits until `left` returns 0 or `LINGER` passes. The timeout restarts whenever the count
    /// falls.
    fn linger_until_zero(&self, mut left: impl FnMut(&mut State<D>) -> usize) {
        let clock = self.context.device();
        let mut fewest = usize::MAX;
        let mut deadline = 0;
        loop {
            let now_left = left(&mut self.state());
            if now_left < fewest {
                fewest = now_left;
                deadline = clock.after(LINGER);
            }
            if now_left == 0 || clock.now() >= deadline {
                return;
            }
            self.wait(deadline);
        }
    }
}

impl<D: Device> Tcp for CmChannel<D> {
    fn local_address(&self) -> Ipv4Addr {
        match self.with_manager(|manager| manager.local_address()) {
            IpAddr::V4(address) => address,
            IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
        }
    }

    fn bind(&self, source: IpAddr) -> Result<(), TcpError> {
        let own = self.with_manager(|manager| manager.local_address());
        (source == own).then_some(()).ok_or(TcpError::BadAddress)
    }

    fn listen(&self, port: u16) -> Result<(), TcpError> {
        let mut state = self.state.borrow_mut();
        state.phase = Phase::Listening;
        let mut spaces = [PortSpace::Tcp, PortSpace::Udp].into_iter();
        spaces
            .try_for_each(|space| state.manager.listen(space, port, BACKLOG).map(drop))
            .map_err(|_| TcpError::BadAddress)
    }

    fn connect(&self, server: SocketAddr) -> Result<(), TcpError> {
        let state = &mut *self.state.borrow_mut();
        if state.own.is_some() {
            state.start_afresh().map_err(|_| TcpError::Closed)?;
        }
        let requested = state.manager.resolve(PortSpace::Tcp, server).and_then(|id| {
            state.own = Some(id);
            state.manager.connect(id, &state.qp, &parameters())
        });
        requested.map_err(|error| match error {
            Error::NoRoute(_) => TcpError::NoRoute,
            Error::Unreachable(_) => TcpError::Silent,
            _ => TcpError::BadAddress,
        })
    }

    fn peer(&self) -> Result<Option<IpAddr>, TcpError> {
        match self.state().phase {
            Phase::Listening | Phase::Connecting => Ok(None),
            Phase::Established(peer) => Ok(Some(peer)),
            Phase::Ended(cause) => Err(cause),
        }
    }

    fn send(&self, message: &[u8]) -> Result<bool, TcpError> {
        self.peer()?;
        let mut state = self.state.borrow_mut();
        if core::mem::replace(&mut state.sending, true) {
            return Ok(false);
        }
        state.buffers.write(MESSAGE_LEN, message);
        let payload = Payload::Buffer(state.buffers.sge(MESSAGE_LEN, message.len() as u32));
        let posted =
            state.qp.post_send([SendRequest::new(0, Operation::Send, payload).signalled(true)]);
        posted.map(|()| true).map_err(|_| TcpError::Closed)
    }

    fn receive(&self, out: &mut [u8]) -> Result<usize, TcpError> {
        let len = self.pending()?.min(out.len());
        let mut state = self.state.borrow_mut();
        state.buffers.read(state.unread.start, &mut out[..len]);
        state.unread.start += len;
        if len > 0 && state.unread.is_empty() {
            state.post_receive().map_err(|_| TcpError::Closed)?;
        }
        Ok(len)
    }

    fn pending(&self) -> Result<usize, TcpError> {
        let state = self.state();
        match state.phase {
            Phase::Ended(cause) if state.unread.is_empty() => Err(cause),
            _ => Ok(state.unread.len()),
        }
    }

    fn wait(&self, deadline: Cycles) {
        self.context.idle(deadline.min(self.with_manager(|manager| manager.next_timeout())));
    }

    /// Disconnects every connection, because stock perftest otherwise waits for ever.
    fn close(&self) {
        self.linger_until_zero(|state| {
            (state.sending && !matches!(state.phase, Phase::Ended(_))).into()
        });
        let mut unanswered: alloc::collections::BTreeSet<_> = {
            let state = &mut *self.state.borrow_mut();
            let all = state.others.iter().copied().chain(state.own.take());
            all.filter(|&id| state.manager.disconnect(id) == Ok(true)).collect()
        };
        self.linger_until_zero(|state| {
            state.other_events.drain(..).for_each(|event| _ = unanswered.remove(&event.id));
            unanswered.len()
        });
        self.state.borrow_mut().end(TcpError::Closed);
    }
}
