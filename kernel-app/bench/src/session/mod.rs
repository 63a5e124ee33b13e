//! The order of an RDMA test's steps. It is perftest's, down to each barrier.

mod keys;

use alloc::format;

use ibv_hermit::{Context, Device, Gid, Mtu};

use self::keys::Keys;
use crate::Environment;
use crate::endpoint::{Endpoint, Settings};
use crate::failure::{Failure, Result, Situation};
use crate::handshake::{CmChannel, Control, KeyFormat, Step, Terms, exchange_preamble};
use crate::layout::Geometry;
use crate::loops::{PingPong, Stream, patterns};
use crate::options::{Connection, Options};
use crate::program::{Metric, Verb};
use crate::report::Report;
use crate::results::{Bandwidth, Row};
use crate::watch::{Watch, patience};

pub fn run<D: Device>(
    mut options: Options,
    environment: &Environment<'_, D>,
    second: Option<&Context<D>>,
    channel: Option<&CmChannel<D>>,
    report: &mut Report<'_>,
    situation: &mut Situation,
) -> Result<()> {
    let context = environment.context;
    let mut settings = Settings::new(context, second, &options)?;
    settings.notes.iter().for_each(|note| report.note(note));
    // Before any waiting, so that a lack of memory shows at once and keeps no peer waiting.
    let mut endpoint = Endpoint::new(context, second, &options, &settings, Geometry::OURS)?;

    let mut control = Control::open(&options, environment, report)?;
    situation.peer = Some(control.peer);
    if settings.first.gid == Gid::default() {
        control.key_format = KeyFormat::TextWithoutGid;
    }
    let terms = exchange_preamble(&mut control, &options, settings.mtu)?;
    settings.mtu = terms.mtu;
    if terms.geometry != Geometry::OURS {
        drop(endpoint);
        endpoint = Endpoint::new(context, second, &options, &settings, terms.geometry)?;
    }
    fit_datagrams(&mut options, terms.mtu)?;
    patterns::prepare(&endpoint, &options);
    endpoint.open_dc(&options, &settings)?;
    let ours = endpoint.keys(&options, &settings);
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
    let mut keys = Keys::exchange(&control, options, ours)?;
    if !terms.is_ours {
        keys.warnings(options).for_each(|warning| report.note(&warning));
    }
    if !options.cm_data {
        endpoint.connect(options, &settings, &keys.ours, &keys.theirs)?;
    }
    situation.path_mtu = Some(settings.mtu.bytes());
    keys.confirm(&control, options, report)?;
    endpoint.aim(options, &settings, &keys.theirs)?;
    let numbers = endpoint.qps.iter().map(|qp| qp.number()).enumerate();
    situation.connections = numbers
        .map(|(index, qp)| (qp, keys.theirs[endpoint.counterpart(index)].qp_number))
        .collect();

    let session = Session { options, endpoint: &endpoint, control, terms, keys };
    if options.program.verb != Verb::Send {
        session.barrier(Step::Start)?;
    }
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
fn fit_datagrams(options: &mut Options, mtu: Mtu) -> Result<()> {
    let (size, mtu) = (options.size, mtu.bytes());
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

/// `--connectionless`: takes what is sent to the group, until that ends.
pub fn listen<D: Device>(
    mut options: Options,
    context: &Context<D>,
    report: &mut Report<'_>,
) -> Result<()> {
    let settings = Settings::new(context, None, &options)?;
    settings.notes.iter().for_each(|note| report.note(note));
    fit_datagrams(&mut options, settings.mtu)?;
    let endpoint = Endpoint::new(context, None, &options, &settings, Geometry::OURS)?;
    endpoint.start_unconnected()?;
    report.banner(&settings, settings.mtu.bytes());
    report.address("local", &endpoint.keys(&options, &settings)[0]);
    let mut stream = Stream::new(&endpoint, &options)?;
    report.waiting_for_client();
    report.open_bandwidth_table();
    let mut watch =
        Watch::new(context, Step::Run, None, patience(&options)).waiting_for_the_first();
    stream.run(options.size, &mut watch, report).map(drop)
}

struct Session<'a, D: Device> {
    options: &'a Options,
    endpoint: &'a Endpoint<D>,
    control: Control<'a, D>,
    terms: Terms,
    keys: Keys,
}

impl<D: Device> Session<'_, D> {
    fn barrier(&self, step: Step) -> Result<()> {
        self.keys.repeat(&self.control, step, 0)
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
                Some(row) => self.control.send_result(&row, options, report.unit())?,
                None => {
                    let row = self.control.exchange_results(None, options, report.unit())?;
                    if row.total.size != options.size {
                        report.note(&format!(
                            "-s is {} here and {} at the peer, whose result this is",
                            options.size, row.total.size
                        ));
                    }
                    report.bandwidth(row, None);
                }
            }
        }
        self.barrier(Step::Close)?;
        report.validated(&stream.validated());
        Ok(())
    }

    /// Returns the row of this side's own messages.
    fn measure_size(
        &self,
        stream: &mut Stream<'_, D>,
        size: u32,
        report: &mut Report<'_>,
    ) -> Result<Option<Row>> {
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
                .then(|| control.exchange_results(rows.sent.as_ref(), options, report.unit()))
                .transpose()
        })();
        // A row that was measured is printed even if the peer has gone since.
        if let Ok(Some(theirs)) = swapped {
            let lost = rows.received.and_then(|row| row.total.lost);
            rows.received = Some(Row { total: Bandwidth { lost, ..theirs.total }, ..theirs });
        }
        // A validating target is still the passive one: its row comes from the peer.
        if options.is_client || !options.has_passive_target() {
            rows.report(report);
        }
        if let Some(theirs) =
            swapped?.map(|theirs| theirs.total).filter(|theirs| theirs.size != size)
        {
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
        report.validated(&ping_pong.validated());
        if options.program.verb != Verb::Write || self.terms.is_ours {
            return self.barrier(Step::Close);
        }
        // Stock ib_write_lat just leaves, and may first need its last write acknowledged again.
        self.control.linger();
        Ok(())
    }
}
