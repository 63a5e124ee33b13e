//! The end that leads a stream: it paces the samples, and times their return.

use alloc::vec;
use core::time::Duration;

use hermit_perftest_bench::results::Distribution;
use hermit_perftest_bench::shared::Samples;
use ibv_hermit::Device;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit_stream::{Error, Input, Node, PortSpace, Sample, Summary};

use super::options::MOST_ROUND_TRIPS;
use super::{Options, findings};
use crate::failure::Result;
use crate::report::Report;

/// A datagram may be overtaken by the end of the stream, so that waits until none has come back
/// for this long.
const STRAGGLERS: Duration = Duration::from_millis(500);

struct Source<'a, 'r, D: Device> {
    node: &'a mut Node<D>,
    report: &'a Report<'r, D>,
    echoes: vec::Vec<Sample>,
    returned: u64,
    /// In nanoseconds.
    round_trips: Samples,
    summary: Option<Summary>,
}

/// Sends one stream, and returns how it went, with its round trips in microseconds.
pub fn lead<D: Device>(
    options: &Options,
    node: &mut Node<D>,
    report: &Report<'_, D>,
) -> Result<(Summary, Option<Distribution>)> {
    let (count, clock) = (options.samples(), report.context().device());
    let mut source = Source {
        echoes: super::batch(options, options.node.input.vectorize),
        node,
        report,
        returned: 0,
        round_trips: Samples::new(Some(count).filter(|&count| count <= MOST_ROUND_TRIPS))?,
        summary: None,
    };
    source.send_all(options)?;

    let mut deadline = clock.after(STRAGGLERS);
    let is_reliable = options.node.port_space == PortSpace::Tcp;
    // On a connection the report follows the last echo, but the round trips are to go with the end.
    while source.summary.is_none() && source.returned < count && clock.now() < deadline {
        if source.read(deadline)? {
            deadline = clock.after(if is_reliable { 4 * STRAGGLERS } else { STRAGGLERS });
        }
    }
    let so_far = source.distribution();
    source.node.finish(findings::attach(so_far));
    loop {
        if let Some(summary) = source.summary.take() {
            return Ok((summary, source.distribution()));
        }
        source.read(NEVER)?;
    }
}

impl<D: Device> Source<'_, '_, D> {
    fn distribution(&mut self) -> Option<Distribution> {
        self.round_trips.sort(|| self.report.context().progress());
        self.round_trips.distribution(1e3)
    }

    fn send_all(&mut self, options: &Options) -> Result<()> {
        let (count, clock) = (options.samples(), self.report.context().device());
        let mut batch = super::batch(options, options.node.output.vectorize);
        let period = if options.rate > 0.0 { clock.hz() as f64 / options.rate } else { 0.0 };
        let (start, mut sent) = (clock.now(), 0);
        while sent < count && self.summary.is_none() {
            let len = (count - sent).min(batch.len() as u64);
            // A batch leaves when its last sample is due.
            let due = start.saturating_add(((sent + len - 1) as f64 * period) as Cycles);
            if clock.now() < due {
                self.read(due)?;
                continue;
            }
            let (batch, timestamp) = (&mut batch[..len as usize], self.node.now());
            for (sample, sequence) in batch.iter_mut().zip(sent..) {
                (sample.sequence, sample.timestamp) = (sequence, timestamp);
                let ramp = |(index, value): (usize, &mut f64)| {
                    *value = sequence as f64 + index as f64 / 8.0
                };
                sample.values.iter_mut().enumerate().for_each(ramp);
            }
            let written = match self.node.write(batch, 0) {
                // A read tells how the stream has ended.
                Err(Error::Connection(_)) => 0,
                written => written? as u64,
            };
            sent += written;
            let mut deadline = if written < len { NEVER } else { 0 };
            while self.summary.is_none() && self.read(deadline)? {
                deadline = 0;
            }
        }
        Ok(())
    }

    /// Returns whether samples have come back.
    fn read(&mut self, deadline: Cycles) -> Result<bool> {
        match self.node.read(&mut self.echoes, deadline)? {
            Input::Samples(count) => {
                let now = self.node.now();
                for echo in &self.echoes[..count] {
                    self.round_trips.record(now.saturating_sub(echo.timestamp));
                }
                self.returned += count as u64;
                return Ok(true);
            }
            Input::Ended(summary) => self.summary = Some(*summary),
            Input::Note(text) => self.report.note(&text),
            _ => {}
        }
        Ok(false)
    }
}
