//! Takes a run's figures from what its two ends wrote, and refuses those that would be wrong.

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_common::Setting;
use hermit_perftest_report::{Latency, Run, read_app_output, read_own_json, read_stock_output};

use super::Case;
use crate::session::Transcript;
use crate::spec::{Program, Role, System};

/// A timed run of stock perftest may be off by one wave of completions. With this many waves the
/// error is at most 5%.
const LEAST_WAVES: u64 = 20;
/// The settings that must be the same in all columns, each with its flag.
const SHARED_SETTINGS: [(Setting, &str); 5] = [
    (Setting::Mtu, "-m"),
    (Setting::MaxInline, "-I"),
    (Setting::OutstandingReads, "-o"),
    (Setting::TxDepth, "-t"),
    (Setting::CqModeration, "-Q"),
];

/// Reads a run from our programs' result file, or from stock perftest's table, because its result
/// file has no samples.
fn run_in(system: System, transcript: &Transcript) -> Result<Run> {
    let output = || transcript.output.join("\n") + "\n";
    let run = match system.program {
        Program::Ours => transcript.file.as_deref().map(read_own_json).transpose()?,
        Program::Stock => read_stock_output(&output()),
        Program::App => Some(read_app_output(
            &output(),
            transcript.duration.filter(|_| transcript.status == Some(0)),
        )),
    };
    run.context("it printed no result")
}

/// The end that posts, and so has the figures.
fn driver(case: &Case) -> Role {
    // A program that needs no peer runs at the server's end alone.
    let is_at_server = !case.has_peer() || case.holds(|options| options.reversed);
    if is_at_server { Role::Server } else { Role::Client }
}

/// The samples that `-U` has listed. A benchmark prints them, and a tool saves them.
pub fn listed(case: &Case, run: &Run, transcripts: &[Transcript; 2]) -> Vec<Latency> {
    let printed = || run_in(System::LINUX_STOCK, &transcripts[driver(case) as usize]).ok();
    case.workload.options().and_then(|_| printed()).map_or(run.latencies.clone(), |it| it.latencies)
}

/// Builds a run from both ends' transcripts. A failed run has its error and its finished rows.
pub fn of(case: &Case, system: System, transcripts: &[Transcript; 2]) -> Result<Run> {
    let driver = driver(case);
    let mut run = run_in(system, &transcripts[driver as usize])?;
    if let Ok(receiver) = run_in(system, &transcripts[driver.other() as usize]) {
        run.take_arrivals(&receiver);
    }
    ensure!(
        run.transfers.iter().all(|transfer| !transfer.is_sent),
        "it counted only what it sent, and not what arrived"
    );
    ensure!(
        run.setting(Setting::Directions) != Some("one"),
        "it has the figures of only one direction"
    );
    // A user's program may be a build of stock perftest.
    if system.program != Program::Ours {
        check_stock(case, &run)?;
        // Computes them as for our programs: without the first sample, by nearest rank, and with no
        // p99 if there are too few samples.
        for latency in &mut run.latencies {
            if let Some(curve) = &latency.curve {
                latency.median = curve.at(50.0);
                latency.p99 = curve.at(99.0);
            }
        }
    }
    Ok(run)
}

fn check_stock(case: &Case, run: &Run) -> Result<()> {
    if case.is_timed() {
        let number = |name| run.number(name).unwrap_or(1);
        let wave = case.qps() * number(Setting::CqModeration);
        // With several QPs, stock perftest may still be filling their queues when its window opens.
        let queued = if case.qps() > 1 { case.qps() * number(Setting::TxDepth) } else { 0 };
        let least = (LEAST_WAVES * wave).max(2 * queued);
        let transfers = run.transfers.iter().map(|transfer| transfer.messages);
        let mut counts = transfers.chain(run.latencies.iter().map(|latency| latency.iterations));
        if let Some(count) = counts.find(|&count| count < least) {
            bail!(
                "stock perftest counted {count} messages in its window, and its figure is right \
                 only from {least} on; raise -D, or use -n"
            );
        }
    }
    if let Some(transfer) = run.transfers.iter().find(|transfer| transfer.rate == 0.0) {
        bail!("stock perftest rounds its figures at {} bytes to 0", transfer.size);
    }
    Ok(())
}

/// Fails if a program did not use the settings that an earlier column did.
pub fn check_alike(run: &Run, earlier: &Run, earlier_name: &str, is_on_cards: bool) -> Result<()> {
    // Stock perftest prints ON, OFF or Unsupported. Only a card acts on it.
    let [own, other] =
        [run, earlier].map(|it| it.setting(Setting::RelaxedOrdering).map(|it| it == "ON"));
    ensure!(
        !is_on_cards || own.zip(other).is_none_or(|(own, other)| own == other),
        "only one of it and {earlier_name} has relaxed PCIe ordering; give --disable_pcie_relaxed"
    );
    // From ConnectX-8 on, newer stock perftest lets the card place data out of order. We never do.
    let reorders = ["using_ddp", "using_enhanced_reorder"]
        .iter()
        .any(|it| run.settings.get(*it).is_some_and(|it| it == "ON"));
    ensure!(
        !reorders,
        "only it places data out of order; give --no_enhanced_reorder, or use an older perftest"
    );
    for (name, flag) in SHARED_SETTINGS {
        if let (Some(own), Some(other)) = (run.setting(name), earlier.setting(name)) {
            ensure!(
                own == other,
                "its {} is {own}, and that of {earlier_name} is {other}; \
                 give {flag} a value that both take",
                name.name()
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Workload;

    const RULE: &str = "--------------------";
    const STREAM: &str = " #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]";

    fn printed(title: &str, settings: &[&str], table: &[&str]) -> Transcript {
        let lines = [&[title, " Mtu : 1024[B]"], settings, &[RULE], table, &[RULE]].concat();
        Transcript {
            output: lines.into_iter().map(String::from).collect(),
            ..Transcript::default()
        }
    }

    fn figures(
        line: &str,
        system: System,
        server: Transcript,
        client: Transcript,
    ) -> Result<Vec<f64>> {
        let case = Case::new(Workload::from_line(line).words)?;
        let run = of(&case, system, &[server, client])?;
        Ok(run.readings().map(|reading| reading.value).collect())
    }

    fn stream(line: &str, settings: &[&str], row: &str) -> Result<Vec<f64>> {
        let client = printed("RDMA_Write BW Test", settings, &[STREAM, row]);
        figures(line, System::LINUX_STOCK, Transcript::default(), client)
    }

    #[test]
    fn our_figures_come_from_the_json_unrounded() {
        let file = include_str!("../../report/tests/files/result-bw.json");
        let table = include_str!("../../report/tests/files/hermit-bw.txt");
        let output = table.lines().map(String::from).collect();
        let client = Transcript { output, file: Some(file.into()), ..Transcript::default() };
        let found = figures("ib_write_bw", System::HERMIT, Transcript::default(), client).unwrap();
        assert_eq!(found, [18904876.524424702 / 1_048_576.0, 288.46552313880466]);
    }

    #[test]
    fn a_slow_run_of_stock_perftest_is_not_rounded_to_zero() {
        let found = stream("ib_write_bw -s 2", &[" TX depth : 5"], " 2 5 0.00 0.00 0.000064");
        let [bandwidth, rate] = found.unwrap()[..] else { panic!() };
        assert!((bandwidth * 1_048_576.0 - 128.0).abs() < 1e-6 && rate == 64.0);
    }

    #[test]
    fn a_window_with_few_waves_of_completions_is_refused() {
        let settings = [" TX depth : 128", " CQ Moderation : 100"];
        let error =
            stream("ib_write_bw -q 64 -D 4 -Q 100", &settings, " 4096 6400 0.00 12.50 0.003200");
        assert!(error.unwrap_err().to_string().contains("right only from 128000 on"));
        assert!(
            stream("ib_write_bw -D 4 -Q 100", &settings, " 4096 6400 0.00 12.50 0.003200").is_ok()
        );
    }

    #[test]
    fn datagrams_count_where_they_arrive() {
        let end =
            |depth, row| printed("Send BW Test", &[" Connection type : UD", depth], &[STREAM, row]);
        let client = || end(" TX depth : 128", " 1024 204800 0.00 100.00 0.102400");
        let server = end(" RX depth : 512", " 1024 20480 0.00 10.00 0.010240");
        let line = "ib_send_bw -c UD -D 4";
        assert_eq!(
            figures(line, System::LINUX_STOCK, server, client()).unwrap(),
            [10.0, 10240.0, 90.0]
        );
        let alone = figures(line, System::LINUX_STOCK, Transcript::default(), client());
        assert!(alone.unwrap_err().to_string().contains("only what it sent"));
    }

    #[test]
    fn stock_perftests_calibration_is_no_sample() {
        let heading = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] \
            t_stdev[usec] 99% percentile[usec] 99.9% percentile[usec]";
        let samples = (1..=100).map(|sample| format!("{}, {sample}", sample + 1));
        let listing = format!("#, usec\n1, 117000\n{}", samples.collect::<Vec<_>>().join("\n"));
        let row = " 2 102 1.00 100.00 50.00 50.00 28.00 100.00 100.00";
        let client = printed(
            "Send Latency Test",
            &[" TX depth : 1"],
            &[heading, &listing, RULE, heading, row],
        );
        let case = Case::new(vec!["ib_send_lat".into()]).unwrap();
        let stock = System::LINUX_STOCK;
        let latency = &of(&case, stock, &[Transcript::default(), client]).unwrap().latencies[0];
        let maximum = latency.curve.as_ref().unwrap().at(100.0);
        assert_eq!([latency.median, latency.p99, maximum], [50.0, 99.0, 100.0].map(Some));
    }
}
