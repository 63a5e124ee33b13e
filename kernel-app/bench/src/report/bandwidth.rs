//! The bandwidth table.

use alloc::format;
use alloc::string::String;

use super::{RULE, Report};
use crate::loops::Figures;
use crate::options::Output;
use crate::results::{Bandwidth, Counts, Direction, PerPort, PerThread, Row};

/// Formats `figure` with `decimals` decimals, or more if it needs them for four significant digits.
fn at_least_four_digits(figure: f64, decimals: usize) -> String {
    let needed = (3.0 - libm::floor(libm::log10(figure))).clamp(0.0, 12.0) as usize;
    format!("{figure:.*}", decimals.max(needed))
}

impl Report<'_> {
    pub fn open_bandwidth_table(&mut self) {
        let unit = if self.options.gigabits { "Gb/sec" } else { "MB/sec" };
        let mut heading = format!(
            " #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"
        );
        for port in (1..=2).filter(|_| self.options.report_per_port) {
            heading += &format!("   BW Port{port}[{unit}]   MsgRate Port{port}[Mpps]");
        }
        self.open_table(&heading);
    }

    fn print_row(&self, row: &Row, iterations: u64, cpu_percent: Option<f64>) {
        let ports = row.ports();
        let row = row.total;
        let peak = row.peak_bytes_per_second.unwrap_or(0.0) / self.options.bandwidth_unit();
        let average = row.bytes_per_second / self.options.bandwidth_unit();
        let size = row.size;
        let rate = row.messages_per_second / 1e6;
        self.row(cpu_percent, &match self.options.output {
            Output::Bandwidth => format!("{average:.6}"),
            Output::MessageRate => format!("{rate:.6}"),
            _ if self.options.report_per_port => {
                let [[first, first_rate], [second, second_rate]] =
                    ports.map(|port| [port.bytes_per_second / self.options.bandwidth_unit(), port.messages_per_second / 1e6]);
                format!(
                    " {size:<7}    {iterations:<10}     {peak:<7.2}            {average:<7.2}\t\t   {rate:<7.6}        \
                     {first:<7.2}            {first_rate:<7.6}              {second:<7.2}            {second_rate:<7.6}"
                )
            }
            _ if self.options.gigabits && average < 0.1 => {
                format!(" {size:<7}    {iterations}           {peak:<7.6}            {average:<7.6}            {rate:<7.6}")
            }
            _ => format!(" {size:<7}    {iterations:<10}       {peak:<7.2}            {average:<7.2}\t\t   {rate:<7.6}"),
        });
    }

    /// Prints one row: that of a single direction, or the sum of two.
    pub fn bandwidth(&mut self, figures: &Figures) {
        let options = self.options;
        let Figures { table, exact, cpu_percent, .. } = *figures;
        let Some(first) = table.each().next() else { return };
        // An endless run does not swap rows, so perftest doubles its own direction.
        let endless_sum = (options.endless && options.bidirectional)
            .then(|| exact.sum().unwrap_or(first.plus(&first)));
        let shown = table.sum().or(endless_sum).unwrap_or(first);
        self.print_row(&shown, first.total.messages, cpu_percent);
        self.print_counters();
        self.perftest_json.set_bandwidth(options, &shown.total, first.total.messages, cpu_percent);
        if options.report_both && !options.endless && table.sum().is_some() {
            for (heading, row) in [" Local results: ", " Remote results: "].iter().zip(table.each())
            {
                [RULE, "", heading].iter().for_each(|line| self.line(line));
                self.open_bandwidth_table();
                self.print_row(&row, row.total.messages, cpu_percent);
            }
        }

        if options.endless {
            self.results.bandwidth.clear();
            self.threads.clear();
            self.per_port.iter_mut().for_each(|ports| *ports = PerPort::default());
        }
        let is_whole = !options.bidirectional || exact.sum().is_some();
        let judged =
            exact.sum().or(exact.each().next()).filter(|_| is_whole).unwrap_or(shown).total;
        self.best_bandwidth = self.best_bandwidth.max(judged.bytes_per_second);
        self.best_message_rate = self.best_message_rate.max(judged.messages_per_second);
        if let Some(cause) = &figures.lack {
            self.note(&format!("there is no exact figure of the peer's messages: {cause}"));
        }
        exact.each().for_each(|row| self.exact_bandwidth(&row.total));
        for row in exact.each().chain(exact.sum()) {
            self.results.bandwidth.push(row.total);
            if let Some(per_port) = &mut self.per_port {
                let [first, second] = row.ports();
                per_port.bandwidth_port_1.push(first);
                per_port.bandwidth_port_2.push(second);
            }
        }
        if options.threads() > 1 {
            self.add_threads(figures);
        }
        if options.endless {
            self.save();
        }
    }

    /// Divides each exact row among the threads, by their counts of messages.
    fn add_threads(&mut self, Figures { exact, of_threads, .. }: &Figures) {
        self.threads.resize_with(self.options.threads(), PerThread::default);
        for (row, counts) in [exact.local, exact.remote].into_iter().zip(of_threads) {
            let (Some(Row { total, .. }), all @ 1..) = (row, counts.iter().sum::<u64>()) else {
                continue;
            };
            for (thread, &count) in self.threads.iter_mut().zip(counts) {
                let share = count as f64 / all as f64;
                thread
                    .bandwidth
                    .push(total.part((total.messages as f64 * share + 0.5) as u64, share));
            }
        }
    }

    fn exact_bandwidth(&mut self, row: &Bandwidth) {
        let Bandwidth { size, messages, messages_per_second, .. } = *row;
        let whose = if row.direction == Direction::Local { "local" } else { "remote" };
        let sent = if row.counts == Some(Counts::Sent) { ", sent" } else { "" };
        let seconds = row.window_seconds.unwrap_or(0.0);
        let rate = at_least_four_digits(messages_per_second, 1);
        let mebibytes = at_least_four_digits(row.bytes_per_second / 1_048_576.0, 3);
        self.footnote(format!(
            " Exact, {size} B, {whose}{sent}: {messages} messages in {seconds:.6} s = {rate} a second, {mebibytes} MiB/s"
        ));
        self.note_losses(row.lost, size);
    }
}
