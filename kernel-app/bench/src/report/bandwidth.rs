//! The bandwidth table.

use alloc::format;

use super::{RULE, Report};
use crate::options::Output;
use crate::results::{Bandwidth, Direction, PerPort, Row};

impl Report<'_> {
    /// The bytes a second for which the table prints 1.
    pub fn unit(&self) -> f64 {
        if self.options.gigabits { 125e6 } else { 1_048_576.0 }
    }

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

    fn print_row(&self, row: &Row, iterations: u64) {
        let (ports, row) = (row.ports(), row.total);
        let (peak, average) = (
            row.peak_bytes_per_second.unwrap_or(0.0) / self.unit(),
            row.bytes_per_second / self.unit(),
        );
        let (size, rate) = (row.size, row.messages_per_second / 1e6);
        self.always(&match self.options.output {
            Output::Bandwidth => format!("{average:.6}"),
            Output::MessageRate => format!("{rate:.6}"),
            _ if self.options.report_per_port => {
                let [[first, first_rate], [second, second_rate]] =
                    ports.map(|port| [port.bytes_per_second / self.unit(), port.messages_per_second / 1e6]);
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
    pub fn bandwidth(&mut self, first: Row, second: Option<Row>) {
        let options = self.options;
        let sum = second.map(|second| first.plus(&second));
        // An endless run never meets its peer again, so perftest doubles its own direction.
        let doubled = (options.endless && options.bidirectional).then(|| first.plus(&first));
        self.print_row(&sum.or(doubled).unwrap_or(first), first.total.messages);
        if let Some(second) = second.filter(|_| options.report_both && !options.endless) {
            for (heading, row) in [(" Local results: ", first), (" Remote results: ", second)] {
                [RULE, "", heading].iter().for_each(|line| self.line(line));
                self.open_bandwidth_table();
                self.print_row(&row, row.total.messages);
            }
        }

        if options.endless {
            self.results.bandwidth.clear();
            self.per_port.iter_mut().for_each(|ports| *ports = PerPort::default());
        }
        [Some(first), second].iter().flatten().for_each(|row| self.exact_bandwidth(&row.total));
        for row in [Some(first), second, sum].into_iter().flatten() {
            self.results.bandwidth.push(row.total);
            if let Some(per_port) = &mut self.per_port {
                let [first, second] = row.ports();
                per_port.bandwidth_port_1.push(first);
                per_port.bandwidth_port_2.push(second);
            }
        }
        if options.endless {
            self.save();
        }
    }

    fn exact_bandwidth(&mut self, row: &Bandwidth) {
        let Bandwidth { size, messages, messages_per_second, .. } = *row;
        let whose = if row.direction == Direction::Local { "local" } else { "remote" };
        let seconds = row.window_seconds.unwrap_or(0.0);
        self.footnote(format!(
            " Exact, {size} B, {whose}: {messages} messages in {seconds:.6} s = {messages_per_second:.1} a second, {:.3} MiB/s",
            row.bytes_per_second / 1_048_576.0
        ));
        self.note_losses(row.lost, size);
    }
}
