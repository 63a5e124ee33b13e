//! The raw Ethernet programs. They have no handshake: the server takes what its flows steer to it.

mod flow_rate;
mod frame;

use alloc::format;
use alloc::vec::Vec;

use ibv_hermit::{Device, Flow, FlowMatch, FlowRule, Mac};
use ibv_hermit_hal::ethernet::HEADER_LEN;

use crate::endpoint::{Endpoint, Settings};
use crate::failure::{Failure, Result};
use crate::layout::Geometry;
use crate::loops::{Exact, Exchanges, PingPong, Team, measure};
use crate::options::Options;
use crate::options::limits::{FRAME_CHECKSUM_LEN, SHORTEST_FRAME};
use crate::program::Metric;
use crate::report::Report;
use crate::step::Step;
use crate::watchdog::{Timeouts, Watchdog};
use hermit_perftest_common::Environment;

pub fn run<D: Device>(
    mut options: Options,
    environment: &Environment<'_, D>,
    report: &mut Report<'_>,
) -> Result<()> {
    let settings = Settings::new(environment.context, None, &options)?;
    settings.notes.iter().for_each(|note| report.note(note));
    let longest = fit_size(&mut options, &settings, report)?;
    let (options, mac) = (&options, options.raw.local_mac.unwrap_or(settings.port.mac));
    let endpoint = Endpoint::new(environment.context, &[], options, &settings, Geometry::OURS)?;
    endpoint.start_unconnected()?;
    report.banner(&settings, longest);
    if options.program.metric == Metric::FlowRate {
        report.open_latency_table();
        return report.latency(0, flow_rate::measure(&endpoint, options, mac)?);
    }

    report.frames(&frame::describe(options, mac));
    frame::write_all(&endpoint, options, mac);
    let _flows = steer(&endpoint, options, mac)?;
    let start = |report: &Report<'_>| {
        let watchdog = Watchdog::new(
            environment.context,
            Step::Run,
            None,
            Timeouts::of(options, environment.context).run,
        );
        if options.is_client {
            return watchdog;
        }
        report.waiting_for_client();
        watchdog.waiting_for_the_first()
    };
    if options.program.metric == Metric::Latency {
        let mut ping_pong = PingPong::new(&endpoint, options, None)?;
        let mut watchdog = start(report);
        report.open_latency_table();
        return report.latency(options.size, ping_pong.run(options.size, &mut watchdog)?);
    }

    let team = Team::new(&endpoint, options)?;
    let mut watchdog = start(report);
    if team.first().round_trips.is_some() {
        report.open_latency_table();
    } else {
        report.open_bandwidth_table();
    }
    team.begin(options.size)?;
    loop {
        let figures = measure(&team, options.size, None, &mut watchdog)?;
        if let Some(samples) = team.first().round_trips.take() {
            if let Some(lost @ 1..) = figures.exact.remote.and_then(|row| row.total.lost) {
                return Err(Failure::Plain(format!(
                    "{lost} replies were lost, and only their order tells which frame each answers; \
                     lower --burst_size, add a --rate_limit, or raise the server's -r"
                )));
            }
            let exchanges =
                Exchanges::new(samples, Exact::AllButTheFirst, options.iterations, None);
            return report.latency(options.size, exchanges);
        }
        report.bandwidth(&figures);
        if !options.endless {
            return Ok(());
        }
    }
}

/// Clamps the size to the valid frame lengths, as perftest does, and returns the longest length.
fn fit_size(options: &mut Options, settings: &Settings, report: &Report<'_>) -> Result<u32> {
    let on_the_link =
        u32::from(settings.port.ethernet_mtu) + HEADER_LEN as u32 + FRAME_CHECKSUM_LEN;
    let longest = options.mtu.unwrap_or(on_the_link);
    if longest > on_the_link {
        return Err(Failure::Usage(format!(
            "-m {longest} is over the link's longest frame of {on_the_link}; raise --eth-mtu"
        )));
    }
    let shortest = SHORTEST_FRAME.max(frame::headers_len(options) as u32 + FRAME_CHECKSUM_LEN);
    let size = options.size.min(longest).max(shortest);
    if size != options.size && options.was_given("size") {
        report.note(&format!(
            "a frame has {shortest} to {longest} bytes here, so -s {} becomes {size}",
            options.size
        ));
    }
    options.size = size;
    Ok(longest)
}

/// What the peer's frames of one flow look like.
fn incoming(options: &Options, mac: Mac, flow: u32) -> FlowMatch {
    let raw = &options.raw;
    let port = |port: Option<u16>| port.map(|port| port.wrapping_add(flow as u16));
    FlowMatch {
        destination_mac: Some(mac),
        ethertype: raw.ethertype,
        destination_ip: raw.local.ip,
        source_ip: raw.remote.ip,
        protocol: raw.local.port.map(|_| frame::protocol(options).into()),
        destination_port: port(raw.local.port),
        source_port: port(raw.remote.port),
        ..FlowMatch::default()
    }
}

fn steer<D: Device>(endpoint: &Endpoint<D>, options: &Options, mac: Mac) -> Result<Vec<Flow<D>>> {
    let raw = &options.raw;
    let mut rules = Vec::new();
    if raw.sniffer {
        rules.push(FlowRule::Sniffer);
    } else if raw.forward && options.is_client {
        // Only the MACs of a forwarded frame are swapped.
        rules.push(FlowRule::Matching(FlowMatch {
            destination_mac: Some(mac),
            ..FlowMatch::default()
        }));
    } else {
        rules.extend((0..raw.flows).map(|flow| FlowRule::Matching(incoming(options, mac, flow))));
    }
    rules.extend((raw.promiscuous && !raw.sniffer).then_some(FlowRule::Promiscuous));

    let qps: Vec<_> = endpoint.qps.iter().take(if raw.rss { usize::MAX } else { 1 }).collect();
    let needed = rules.iter().filter(|_| options.is_target());
    needed.map(|rule| Ok(endpoint.context.create_flow(&qps, rule)?)).collect()
}
