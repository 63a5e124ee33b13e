//! The latency table, and that of the flow rate.

use alloc::format;
use alloc::vec::Vec;
use core::fmt::Write;

use super::Report;
use crate::failure::{Failure, Result};
use crate::loops::{Exact, Exchanges};
use crate::options::Output;
use crate::program::Metric;
use crate::results::{Latency, PerftestLatency, Span};
use crate::stats::perftest_columns;
use hermit_perftest_common::stats::{Distribution, Samples};

impl Report<'_> {
    fn span(&self) -> Span {
        match self.options.program {
            program if program.metric == Metric::FlowRate => Span::Call,
            program if program.fetches() => Span::RoundTrip,
            _ => Span::HalfRoundTrip,
        }
    }

    fn time_unit(&self) -> &'static str {
        if self.options.report_cycles { "cycles" } else { "usec" }
    }

    pub fn open_latency_table(&mut self) {
        let unit = self.time_unit();
        self.open_table(&match (self.span(), self.options.duration) {
            (Span::Call, None) => format!(
                " #flows\tfs_min_time[{unit}]\tfs_max_time[{unit}]\tfs_typical_time[{unit}]\tfs_avg_time[{unit}]\tfps[flow per sec]"
            ),
            (Span::Call, Some(_)) => format!(" #flows\t\tfs_avg_time[{unit}]    \tfps[flow per sec]"),
            (_, None) => format!(
                " #bytes #iterations    t_min[{unit}]    t_max[{unit}]  t_typical[{unit}]    t_avg[{unit}]    \
                 t_stdev[{unit}]   99% percentile[{unit}]   99.9% percentile[{unit}] "
            ),
            (_, Some(_)) => format!(" #bytes        #iterations       t_avg[{unit}]    tps average"),
        });
    }

    fn list(&self, samples: &Samples, divisor: f64) {
        let mut line = format!("#, {}", self.time_unit());
        self.always(&line);
        for (number, &sample) in (1u64..).zip(samples.each()) {
            line.clear();
            _ = write!(line, "{number}, {:.3}", sample as f64 / divisor);
            self.always(&line);
        }
    }

    pub fn latency(&mut self, size: u32, exchanges: Exchanges) -> Result<()> {
        let Exchanges { mut samples, exact, counted, lost, window, cpu_percent } = exchanges;
        let first_sample = samples.each().first().copied();
        let options = self.options;
        let span = self.span();
        let legs = if span == Span::HalfRoundTrip { 2.0 } else { 1.0 };
        let per_usec = legs * self.hz as f64 / 1e6;
        let per_unit = if options.report_cycles { legs } else { per_usec };

        let [unsorted, sorted] =
            [options.list_unsorted, options.list_sorted].map(|wanted| wanted && window.is_none());
        if unsorted {
            self.list(&samples, per_unit);
        }
        samples.sort(self.devices.keep_alive);
        if sorted {
            self.list(&samples, per_unit);
        }
        if unsorted || sorted {
            self.open_latency_table();
        }

        let all = samples.distribution(per_unit).ok_or(Failure::NothingMeasured)?;
        let perftest_usec =
            perftest_columns(samples.each(), per_usec).filter(|_| span != Span::Call);
        let window_seconds = window.map(|window| window.length as f64 / self.hz as f64);
        let (average, row) = match (span, window_seconds) {
            (Span::Call, seconds) => {
                let Distribution { min, max, median, mean, .. } = all;
                let per_second = seconds
                    .map_or(self.hz as f64 / (mean * per_unit), |seconds| counted as f64 / seconds);
                let times = match seconds {
                    Some(_) => format!("     {mean:<7.2}\t"),
                    None => format!(
                        "{min:<7.2}        \t\t{max:<7.2}      \t{median:<7.2}  \t       \t\t{mean:<7.2}     "
                    ),
                };
                (mean, format!("{counted}          {times}\t{per_second:<7.2}"))
            }
            (_, Some(seconds)) => {
                let per_second = counted as f64 / seconds;
                let average = self.hz as f64 / per_second / per_unit;
                let columns = [("t_avg", average), ("tps_average", per_second)];
                self.perftest_json.set_latency(options, size, counted, &columns, cpu_percent);
                (
                    average,
                    format!(
                        " {size:<7}       {counted}            {average:<7.2}        {per_second:<7.2}"
                    ),
                )
            }
            (_, None) => {
                let columns =
                    perftest_columns(samples.each(), per_unit).ok_or(Failure::NothingMeasured)?;
                let PerftestLatency {
                    t_min,
                    t_max,
                    t_typical,
                    t_avg,
                    t_stdev,
                    percentile_99,
                    percentile_99_9,
                } = columns;
                let row = format!(
                    " {size:<7} {counted}          {t_min:<7.2}        {t_max:<7.2}      {t_typical:<7.2}  \t       \
                     {t_avg:<7.2}     \t{t_stdev:<7.2}\t\t{percentile_99:<7.2} \t\t{percentile_99_9:<7.2}"
                );
                let columns = [
                    ("t_min", t_min),
                    ("t_max", t_max),
                    ("t_typical", t_typical),
                    ("t_avg", t_avg),
                    ("t_stdev", t_stdev),
                    ("percentile_99", percentile_99),
                    ("percentile_99.9", percentile_99_9),
                ];
                self.perftest_json.set_latency(options, size, counted, &columns, cpu_percent);
                (t_avg, row)
            }
        };
        let row = if options.output == Output::Latency { format!("{average:.6}") } else { row };
        self.row(cpu_percent, &row);
        self.print_counters();

        let lost = (span != Span::Call && !options.connection.is_reliable()).then_some(lost);
        let summary =
            |samples: &Samples| (samples.distribution(1.0), samples.percentiles(per_usec));
        let (cycles, percentiles_usec) = match exact {
            Exact::AllSamples => summary(&samples),
            Exact::AllButTheFirst => {
                first_sample.inspect(|&first| samples.remove(first));
                summary(&samples)
            }
            Exact::Apart(cycles) => (Some(cycles), Vec::new()),
            Exact::Unknown(reason) => {
                self.note(&format!("there is no exact latency of {size} bytes: {reason}"));
                self.note_losses(lost, size);
                return Ok(());
            }
        };
        let cycles = cycles.ok_or(Failure::NothingMeasured)?;
        self.exact_latency(size, &cycles.divided_by(per_unit), window_seconds);
        self.note_losses(lost, size);
        self.results.latency.push(Latency {
            size,
            iterations: counted,
            span,
            window_seconds,
            exact_usec: cycles.divided_by(per_usec),
            percentiles_usec,
            perftest_usec,
            lost,
        });
        Ok(())
    }

    fn exact_latency(&mut self, size: u32, exact: &Distribution, window_seconds: Option<f64>) {
        let Distribution { samples, min, median, mean, p99, p99_9, p99_99, max } = *exact;
        let subject = match self.span() {
            Span::HalfRoundTrip => format!("{size} B, {samples} half round trips"),
            Span::RoundTrip => format!("{size} B, {samples} round trips"),
            Span::Call => format!("{samples} calls"),
        };
        let window = window_seconds.map(|seconds| format!(" in {seconds} s")).unwrap_or_default();
        let tail = [("p99", p99), ("p99.9", p99_9), ("p99.99", p99_99)]
            .map(|(name, value)| {
                value.map(|value| format!("{name} {value:.2}, ")).unwrap_or_default()
            })
            .concat();
        self.footnote(format!(
            " Exact, {subject}{window} [{}]: min {min:.2}, median {median:.2}, mean {mean:.2}, {tail}max {max:.2}",
            self.time_unit()
        ));
    }
}
