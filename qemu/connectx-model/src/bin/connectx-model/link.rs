//! A stream socket on which each frame follows its length.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hermit_perftest_switch::{framing, pcap};

/// How many frames may be queued before the card is held back, and before frames are dropped.
const BACKLOG: usize = 64;
const MAX_BACKLOG: usize = 4096;
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    /// Without a peer, frames are lost as on an unplugged cable.
    peer: Option<Arc<UnixStream>>,
    waiting: VecDeque<Vec<u8>>,
    is_writing: bool,
    capture: Option<File>,
}

pub struct Cable {
    listener: Option<UnixListener>,
    state: Mutex<State>,
    changed: Condvar,
}

const NO_POISON: &str = "a panic ends the process";

impl State {
    fn capture(&mut self, frame: &[u8]) {
        let Some(file) = &mut self.capture else { return };
        if let Err(error) = pcap::write_frame(file, frame) {
            eprintln!("the capture ends here: {error}");
            self.capture = None;
        }
    }
}

impl Cable {
    /// `socket` may be a connected or a listening socket.
    pub fn new(socket: OwnedFd, capture: Option<&Path>) -> Result<Arc<Self>> {
        let create = |path| {
            let mut file = File::create(path)?;
            pcap::write_header(&mut file).map(|()| file)
        };
        let capture =
            capture.map(|path| create(path).with_context(|| format!("cannot write {path:?}")));
        let mut state = State { capture: capture.transpose()?, ..State::default() };
        let stream = UnixStream::from(socket);
        let mut listener = None;
        match stream.peer_addr() {
            Ok(_) => state.peer = Some(stream.into()),
            Err(_) => listener = Some(OwnedFd::from(stream).into()),
        }
        Ok(Arc::new(Self { listener, state: state.into(), changed: Condvar::new() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(NO_POISON)
    }

    /// Starts the reader and writer threads. `on_room` is called when a full backlog has been sent.
    pub fn start(
        self: &Arc<Self>,
        on_frame: impl Fn(&[u8]) + Send + 'static,
        on_room: impl Fn() + Send + 'static,
    ) {
        let reading = self.clone();
        let writing = self.clone();
        thread::spawn(move || reading.read_all(on_frame));
        thread::spawn(move || writing.write_all(on_room));
    }

    pub fn send(&self, frame: Vec<u8>) {
        let mut state = self.state();
        state.capture(&frame);
        if state.peer.is_some() && state.waiting.len() < MAX_BACKLOG {
            state.waiting.push_back(frame);
            self.changed.notify_all();
        }
    }

    pub fn has_room(&self) -> bool {
        self.state().waiting.len() < BACKLOG
    }

    /// Gives the last frames a moment to leave.
    pub fn drain(&self) {
        let busy = |state: &mut State| state.is_writing || !state.waiting.is_empty();
        drop(self.changed.wait_timeout_while(self.state(), DRAIN_TIMEOUT, busy));
    }

    fn read_all(&self, on_frame: impl Fn(&[u8])) {
        let first = self.state().peer.clone();
        let later = self.listener.iter().flat_map(UnixListener::incoming).map_while(Result::ok);
        for peer in first.into_iter().chain(later.map(Arc::new)) {
            self.state().peer = Some(peer.clone());
            let mut reader = BufReader::with_capacity(framing::MAX_FRAME_LEN, &*peer);
            let error = loop {
                match framing::read(&mut reader) {
                    Ok(frame) => {
                        self.state().capture(&frame);
                        on_frame(&frame);
                    }
                    Err(error) => break error,
                }
            };
            if error.kind() == io::ErrorKind::InvalidData {
                eprintln!("the link's other end is cut off, since {error}");
            }
            self.state().peer = None;
        }
    }

    fn write_all(&self, on_room: impl Fn()) {
        loop {
            let idle = |state: &mut State| state.waiting.is_empty();
            let mut state = self.changed.wait_while(self.state(), idle).expect(NO_POISON);
            let frames = std::mem::take(&mut state.waiting);
            let peer = state.peer.clone();
            state.is_writing = true;
            drop(state);
            let mut bytes = Vec::new();
            frames.iter().for_each(|frame| framing::append(&mut bytes, frame));
            // Write errors are ignored: the reader thread notices a peer that has gone.
            _ = peer.map(|peer| (&*peer).write_all(&bytes));
            if frames.len() >= BACKLOG {
                on_room();
            }
            self.state().is_writing = false;
            self.changed.notify_all();
        }
    }
}
