//! Carries frames between a guest that stays and others that come and go.
//!
//! A plain socket cannot be handed to one guest after another, since a guest may end in the middle
//! of a frame. The extra hop adds latency.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::Link;
use crate::sync::locked;

/// The size of QEMU's own buffer for a frame.
const MAX_FRAME_LEN: u32 = 4096 + 65536;

/// The next frame of a QEMU socket, with its length in front. `None` at the end, or at a length that
/// no frame has.
pub fn read_frame(stream: &mut impl Read) -> Option<Vec<u8>> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix).ok()?;
    let len = Some(u32::from_be_bytes(prefix)).filter(|&len| len <= MAX_FRAME_LEN)?;
    let mut frame = [&prefix[..], &vec![0; len as usize]].concat();
    stream.read_exact(&mut frame[4..]).ok().map(|()| frame)
}

/// Returns whether a frame gets through.
type Filter = Box<dyn FnMut(&[u8]) -> bool + Send>;

struct Ends {
    resident: Mutex<UnixStream>,
    visitor: Mutex<Option<UnixStream>>,
    filter: Mutex<Filter>,
}

/// The side of the link at which guests come and go. Each replaces the one before.
#[derive(Clone)]
pub struct Relay(Arc<Ends>);

impl Relay {
    /// Also returns the link of the guest that stays.
    pub fn new() -> io::Result<(Link, Self)> {
        let (guests, ours) = UnixStream::pair()?;
        let relay = Self(Arc::new(Ends {
            resident: ours.try_clone()?.into(),
            visitor: Mutex::default(),
            filter: Mutex::new(Box::new(|_| true)),
        }));
        relay.forward(ours, |ends, frame| {
            locked(&ends.visitor).iter_mut().for_each(|visitor| _ = visitor.write_all(frame));
        });
        Ok((Link::Socket(guests.into()), relay))
    }

    /// A socket for the next guest.
    pub fn connect(&self) -> io::Result<UnixStream> {
        let (guests, ours) = UnixStream::pair()?;
        self.attach(ours).map(|()| guests)
    }

    /// Takes each guest that connects to `listener`.
    pub fn accept_from(&self, listener: UnixListener) {
        let relay = self.clone();
        thread::spawn(move || listener.incoming().try_for_each(|visitor| relay.attach(visitor?)));
    }

    /// Loses the frames for which `filter` returns false, in both directions.
    pub fn set_filter(&self, filter: impl FnMut(&[u8]) -> bool + Send + 'static) {
        *locked(&self.0.filter) = Box::new(filter);
    }

    fn attach(&self, visitor: UnixStream) -> io::Result<()> {
        *locked(&self.0.visitor) = Some(visitor.try_clone()?);
        self.forward(visitor, |ends, frame| _ = locked(&ends.resident).write_all(frame));
        Ok(())
    }

    fn forward(&self, from: UnixStream, deliver: fn(&Ends, &[u8])) {
        let ends = self.0.clone();
        thread::spawn(move || {
            let mut from = BufReader::new(from);
            while let Some(frame) = read_frame(&mut from) {
                let passes = locked(&ends.filter)(&frame[4..]);
                if passes {
                    deliver(&ends, &frame);
                }
            }
        });
    }
}
