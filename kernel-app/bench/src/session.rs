//! The order of an RDMA test's steps. It is perftest's, down to each barrier.

use alloc::format;
use alloc::vec::Vec;

use ibv_hermit::{Device, Gid};

use crate::Environment;
use crate::endpoint::{Endpoint, Settings};
use crate::failure::{Failure, Result, Situation};
use crate::handshake::{CmChannel, Control, Key, KeyFormat, Step, Terms, exchange_preamble};
use crate::layout::Geometry;
use crate::loops::{PingPong, Stream, patterns};
use crate::options::{Connection, Options};
use crate::program::{Metric, Verb};
use crate::report::Report;
use crate::results::Bandwidth;

pub fn run<D: Device>(
    mut options: Options,
    environment: &Environment<'_, D>,
    channel: Option<&CmChannel<D>>,
    report: &mut Report<'_>,
    situation: &mut Situation,
) -> Result<()> {
    let context = environment.context;
    let mut settings = Settings::new(context, &options)?;
    settings.notes.iter().for_each(|note| report.note(note));
    // Before any waiting, so that a lack of memory shows at once and keeps no peer waiting.
    let mut endpoint = Endpoint::new(context, &options, &settings, Geometry::OURS)?;

    let mut control = Control::open(&options, environment, report)?;
    situation.peer = Some(control.peer);
    if settings.gid == Gid::default() {
        control.key_format = KeyFormat::TextWithoutGid;
    }
    let terms = exchange_preamble(&mut control, &options, settings.mtu)?;
    settings.mtu = terms.mtu;
    if terms.geometry != Geometry::OURS {
        drop(endpoint);
        endpoint = Endpoint::new(context, &options, &settings, terms.geometry)?;
    }
    fit_datagrams(&mut options, &terms)?;
    patterns::prepare(&endpoint, &options);
    let ours = endpoint.keys(&settings);
    if let Some(channel) = channel.filter(|_| options.cm_data) {
        control.exchange_binary_key(Step::Connections, &ours[0])?;
        endpoint.connect_managed(
            &options,
            &mut settings,
            channel,
            control.peer,
            control.watch_connections(),
        )?;
        control.exchange_binary_key(Step::Connections, &ours[0])?;
    }
    report.banner(&settings, settings.mtu.bytes());
    report.condition(
        "peer",
        if terms.is_ours {
            "hermit-perftest".into()
        } else {
            format!("perftest, protocol {}", terms.peer_version)
        },
    );

    let options = &options;
    let theirs = first_keys(&control, options, &ours)?;
    endpoint.aim(&theirs);
    if !options.cm_data {
        endpoint.connect(options, &settings, &ours, &theirs)?;
    }
    let connection = |(index, key): (usize, &Key)| {
        (key.qp_number, theirs[endpoint.counterpart(index)].qp_number)
    };
    (situation.connections, situation.path_mtu) =
        (ours.iter().enumerate().map(connection).collect(), Some(settings.mtu.bytes()));

    let session = Session { options, endpoint: &endpoint, control, terms, ours, theirs };
    session.confirm_keys(report)?;
    match options.program.metric {
        Metric::Bandwidth => session.measure_bandwidth(report)?,
        _ => session.measure_latency(report)?,
    }
    if options.checksum {
        let checksums =
            ["source", "target"].into_iter().zip(patterns::checksums(&endpoint, options));
        for (buffer, checksum) in
            checksums.filter_map(|(buffer, checksum)| Some((buffer, checksum?)))
        {
            report.footnote(format!(" CRC-32 of the {buffer} buffers: {checksum:08x}"));
        }
    }
    Ok(())
}

/// A datagram is one packet, so the MTU bounds the default size and the sweep.
fn fit_datagrams(options: &mut Options, terms: &Terms) -> Result<()> {
    let (size, mtu) = (options.size, terms.mtu.bytes());
    if options.connection == Connection::Ud && size > mtu {
        if options.was_given("size") && !options.all_sizes {
            return Err(Failure::Usage(format!(
                "-s {size} is over the limit of UD, which is the path MTU of {mtu}"
            )));
        }
        options.size = mtu;
    }
    Ok(())
}

/// The first round of keys, and what it shows of the peer's settings.
fn first_keys<D: Device>(
    control: &Control<'_, D>,
    options: &Options,
    ours: &[Key],
) -> Result<Vec<Key>> {
    if options.program.metric == Metric::Latency && options.program.verb != Verb::Send {
        control.exchange_key(Step::Keys, &ours[0])?;
    }
    let mut theirs: Vec<Key> = Vec::new();
    for key in ours {
        let key = control.exchange_key(Step::Keys, key)?;
        if theirs.first().is_some_and(|first| first.qp_number == key.qp_number) {
            return Err(Failure::Mismatch(format!(
                "there are {} QPs here and {} at the peer (-q)",
                ours.len(),
                theirs.len()
            )));
        }
        theirs.push(key);
    }

    let (own, peer) = (ours[0].gid, theirs[0].gid);
    if !options.cm_data && own.to_ipv4().is_some() != peer.to_ipv4().is_some() {
        let kind = if peer.is_link_local() { "link-local" } else { "of another family" };
        return Err(Failure::Plain(format!(
            "the peer's GID {peer} is {kind} and cannot reach ours, {own}; start the peer with the -x of its \
             IPv4 RoCE v2 GID: -x 1 on soft-RoCE, usually -x 3 on a ConnectX (`ibv_devinfo -v` lists them)"
        )));
    }
    if theirs[0].outstanding_reads > 1 && !options.program.fetches() {
        return Err(Failure::Mismatch(format!(
            "this side runs {} and the peer a read or atomic test",
            options.program
        )));
    }
    Ok(theirs)
}

struct Session<'a, D: Device> {
    options: &'a Options,
    endpoint: &'a Endpoint<D>,
    control: Control<'a, D>,
    terms: Terms,
    ours: Vec<Key>,
    theirs: Vec<Key>,
}

impl<D: Device> Session<'_, D> {
    /// Exchanges the key of one QP again.
    fn repeat_key(&self, step: Step, index: usize) -> Result<()> {
        let qp_number = self.control.exchange_key(step, &self.ours[index])?.qp_number;
        if qp_number == self.theirs[index].qp_number {
            return Ok(());
        }
        Err(Failure::Mismatch(match self.theirs.iter().any(|known| known.qp_number == qp_number) {
            true => format!("the peer is out of step during {step}, so it runs another program"),
            false => format!("the peer has more QPs than the {} here (-q)", self.ours.len()),
        }))
    }

    fn barrier(&self, step: Step) -> Result<()> {
        self.repeat_key(step, 0)
    }

    fn confirm_keys(&self, report: &Report<'_>) -> Result<()> {
        let barrier_comes_first = self.options.program.verb == Verb::Send;
        if barrier_comes_first {
            self.barrier(Step::Keys)?;
        }
        self.ours.iter().for_each(|key| report.address("local", key));
        for (index, key) in self.theirs.iter().enumerate() {
            self.repeat_key(Step::Keys, index)?;
            report.address("remote", key);
        }
        if barrier_comes_first { Ok(()) } else { self.barrier(Step::Start) }
    }

    fn measure_bandwidth(&self, report: &mut Report<'_>) -> Result<()> {
        let options = self.options;
        let mut stream = Stream::new(self.endpoint, options)?;
        report.open_bandwidth_table();
        let mut last_row = None;
        if stream.takes_part() {
            for size in options.sizes() {
                last_row = self.measure_size(&mut stream, size, report)?;
            }
        }
        if options.has_passive_target() {
            self.barrier(if options.is_client { Step::Results } else { Step::Run })?;
            match last_row {
                Some(row) => self.control.send_result(&row, report.unit())?,
                None => {
                    let row = self.control.exchange_results(None, report.unit())?;
                    if row.size != options.size {
                        report.note(&format!(
                            "-s is {} here and {} at the peer, whose result this is",
                            options.size, row.size
                        ));
                    }
                    report.bandwidth(row, None);
                }
            }
        }
        self.barrier(Step::Close)?;

        let validated = if options.validate { stream.validated() } else { Vec::new() };
        if !validated.is_empty() {
            report.footnote(format!(
                " Data validation: all {} messages were right",
                validated.iter().sum::<u64>()
            ));
        }
        for (lane, count) in validated.iter().enumerate().filter(|_| options.validate_verbosely) {
            report.footnote(format!(" Data validation, QP {lane}: {count} messages"));
        }
        Ok(())
    }

    /// Returns the row of this side's own messages.
    fn measure_size(
        &self,
        stream: &mut Stream<'_, D>,
        size: u32,
        report: &mut Report<'_>,
    ) -> Result<Option<Bandwidth>> {
        let (options, control) = (self.options, &self.control);
        if options.warm_up {
            stream.warm_up(size, &mut control.watch_run())?;
        }
        let synchronised = options.uses_receives() || (options.bidirectional && !options.endless);
        if synchronised {
            self.barrier(Step::Start)?;
        }
        let mut rows = stream.run(size, &mut control.watch_run(), report)?;

        let swaps_results =
            options.bidirectional && !(options.uses_receives() && options.duration.is_some());
        let barrier_between_sizes = options.all_sizes && synchronised;
        let barrier_comes_last = options.program.verb == Verb::Send;
        let swapped = (|| {
            if barrier_between_sizes && !barrier_comes_last {
                self.barrier(Step::Results)?;
            }
            swaps_results
                .then(|| control.exchange_results(rows.sent.as_ref(), report.unit()))
                .transpose()
        })();
        // A row that was measured is printed even if the peer has gone since.
        if let Ok(Some(theirs)) = swapped {
            rows.received =
                Some(Bandwidth { lost: rows.received.and_then(|row| row.lost), ..theirs });
        }
        // A validating target is still the passive one: its row comes from the peer.
        if options.is_client || !options.has_passive_target() {
            rows.report(report);
        }
        if let Some(theirs) = swapped?.filter(|theirs| theirs.size != size) {
            return Err(Failure::Mismatch(format!(
                "-s is {size} here and {} at the peer",
                theirs.size
            )));
        }
        if barrier_between_sizes && barrier_comes_last {
            self.barrier(Step::Results)?;
        }
        Ok(rows.sent)
    }

    fn measure_latency(&self, report: &mut Report<'_>) -> Result<()> {
        let options = self.options;
        if !options.sends() {
            return self.barrier(Step::Run);
        }
        let mut ping_pong = PingPong::new(self.endpoint, options)?;
        report.open_latency_table();
        for size in options.sizes() {
            if options.uses_receives() {
                self.barrier(Step::Start)?;
            }
            let exchanges = ping_pong.run(size, &mut self.control.watch_run())?;
            report.latency(size, exchanges)?;
        }
        if options.program.verb != Verb::Write || self.terms.is_ours {
            return self.barrier(Step::Close);
        }
        // Stock ib_write_lat just leaves, and may first need its last write acknowledged again.
        self.control.linger();
        Ok(())
    }
}
