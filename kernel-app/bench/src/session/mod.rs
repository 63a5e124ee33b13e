//! The order of an RDMA test's steps. It is perftest's, down to each barrier.

mod bandwidth;
mod keys;

use alloc::format;

use ibv_hermit::{Context, Device, Gid, Mtu};

use self::keys::Keys;
use crate::endpoint::{Endpoint, Settings};
use crate::failure::{Result, Situation};
use crate::handshake::{CmChannel, Control, KeyFormat, Terms, exchange_preamble};
use crate::layout::Geometry;
use crate::loops::{PingPong, Team, measure, patterns};
use crate::options::{Connection, Options};
use crate::program::{Metric, Verb};
use crate::report::Report;
use crate::step::Step;
use crate::threads::Others;
use crate::watchdog::{Timeouts, Watchdog};
use hermit_perftest_common::{Environment, Setting};

/// Stock perftest applies our read depth to its own QP unchecked, and a ConnectX accepts at most
/// 16.
const READS_THAT_ANY_CARD_TAKES: u8 = 16;

pub fn run<D: Device>(
    mut options: Options,
    environment: &Environment<'_, D>,
    others: &Others<'_, D>,
    channel: Option<&CmChannel<D>>,
    report: &mut Report<'_>,
    situation: &mut Situation,
) -> Result<()> {
    let context = environment.context;
    let mut settings = Settings::new(context, others.second_port(&options), &options)?;
    settings.notes.iter().for_each(|note| report.note(note));
    // Before any waiting, so that a lack of memory shows at once and keeps no peer waiting.
    let mut endpoint =
        Endpoint::new(context, others.contexts, &options, &settings, Geometry::OURS)?;

    let mut control =
        Control::open(&options, environment, others.contexts, || report.waiting_for_client())?;
    situation.peer = Some(control.peer);
    if settings.first.gid == Gid::default() {
        control.key_format = KeyFormat::TextWithoutGid;
    }
    let terms = exchange_preamble(&mut control, &options, settings.mtu)?;
    settings.mtu = terms.mtu;
    if terms.geometry != Geometry::OURS {
        drop(endpoint);
        endpoint = Endpoint::new(context, others.contexts, &options, &settings, terms.geometry)?;
    }
    options.mtu = Some(terms.mtu.bytes());
    options.peer_is_stock = !terms.is_ours;
    options.peer_plan = terms.peer_plan;
    control.update_timeouts(&options);
    // rdma_cm agrees on the depth by itself, and a stock server then sends up to its own limit.
    if !terms.is_ours && options.outstanding_reads.is_none() && !options.cm_data {
        settings.outstanding_reads = settings.outstanding_reads.min(READS_THAT_ANY_CARD_TAKES);
    }
    fit_datagrams(&mut options, terms.mtu, report);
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
        Setting::Peer,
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
    match options.program.metric {
        Metric::Bandwidth => session.measure_bandwidth(others.fork, report)?,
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
    // Pauses, so that the user can inspect the QPs and their counters.
    let end = context.after(options.wait_before_destroy);
    while context.now() < end {
        context.idle(end);
    }
    Ok(())
}

/// A datagram is one packet, so the MTU bounds the size, as in perftest.
fn fit_datagrams(options: &mut Options, mtu: Mtu, report: &Report<'_>) {
    let mtu = mtu.bytes();
    if options.connection == Connection::Ud && options.size > mtu {
        if options.was_given("size") && !options.all_sizes {
            report.note(&format!(
                "a datagram holds at most the path MTU, so -s {} becomes {mtu}",
                options.size
            ));
        }
        options.size = mtu;
    }
}

/// `--connectionless`: takes what is sent to the group, until that ends.
pub fn listen<D: Device>(
    mut options: Options,
    context: &Context<D>,
    report: &mut Report<'_>,
) -> Result<()> {
    let settings = Settings::new(context, None, &options)?;
    settings.notes.iter().for_each(|note| report.note(note));
    fit_datagrams(&mut options, settings.mtu, report);
    let endpoint = Endpoint::new(context, &[], &options, &settings, Geometry::OURS)?;
    endpoint.start_unconnected()?;
    report.banner(&settings, settings.mtu.bytes());
    report.address("local", &endpoint.keys(&options, &settings)[0]);
    let team = Team::new(&endpoint, &options)?;
    report.waiting_for_client();
    report.open_bandwidth_table();
    let mut watchdog = Watchdog::new(context, Step::Run, None, Timeouts::of(&options, context).run)
        .waiting_for_the_first();
    team.begin(options.size)?;
    loop {
        report.bandwidth(&measure(&team, options.size, None, &mut watchdog)?);
    }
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

    fn await_start(&self) -> Result<()> {
        if self.options.program.verb == Verb::Send { Ok(()) } else { self.barrier(Step::Start) }
    }

    fn measure_latency(&self, report: &mut Report<'_>) -> Result<()> {
        let options = self.options;
        self.await_start()?;
        if !options.sends() {
            return self.barrier(Step::Run);
        }
        let mut ping_pong = PingPong::new(self.endpoint, options, Some(&self.control))?;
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
