//! The flags that give every column the same settings, and the tests that stock perftest gets
//! wrong.
//!
//! Our programs and stock perftest choose their defaults separately, so these settings are
//! explicit.

use hermit_perftest_bench::options::{Connection, Limiter, Options};
use hermit_perftest_bench::{Metric, Verb};

use super::Case;

/// A read depth that every device here supports. Soft-RoCE's own default is 128.
const OUTSTANDING_READS: u64 = 16;
/// These three values are perftest's defaults.
const TX_DEPTH: u64 = 128;
const CQ_MODERATION: u64 = 100;
const LARGEST_MODERATED_SIZE: u64 = 8192;
/// The most WQEs in all send queues together, in a timed run on soft-RoCE. Stock perftest fills the
/// queues before it polls for a completion, and must be done with that when its window opens.
const MOST_QUEUED: u64 = 256;
/// The fewest datagrams for a valid figure. A stock receiver starts its clock after its first poll,
/// which takes up to 16 messages.
const LEAST_DATAGRAMS: u64 = 500;

impl Case {
    pub(super) fn is_unreliable(&self) -> bool {
        self.holds(|options| matches!(options.connection, Connection::Uc | Connection::Ud))
    }

    pub(super) fn is_timed(&self) -> bool {
        self.holds(|options| options.duration.is_some())
    }

    pub(super) fn qps(&self) -> u64 {
        self.workload.options().map_or(1, |options| options.qps.into())
    }

    /// The messages on each QP at each size; `None` in a timed run.
    fn iterations(&self, options: &Options) -> Option<u64> {
        (!self.is_timed()).then_some(options.iterations)
    }

    fn tx_depth(&self, options: &Options, is_on_card: bool) -> u64 {
        if options.was_given("tx-depth") {
            options.tx_depth.into()
        } else if self.is_timed() && !is_on_card && !self.has_any(&["post_list", "cq-mod"]) {
            (MOST_QUEUED / self.qps()).clamp(1, TX_DEPTH)
        } else {
            TX_DEPTH
        }
    }

    /// The value of `-Q` in force, where no post list sets it.
    fn cq_moderation(&self, options: &Options, is_on_card: bool) -> u64 {
        let iterations = self.iterations(options);
        let most = self.tx_depth(options, is_on_card).min(iterations.unwrap_or(u64::MAX));
        if options.was_given("cq-mod") {
            return most.min(options.cq_moderation.into());
        }
        let is_large = u64::from(options.size) > LARGEST_MODERATED_SIZE
            && options.connection != Connection::Ud
            && !(options.all_sizes || options.events);
        let most = if is_large { 1 } else { most.min(CQ_MODERATION) };
        match iterations {
            // Stock perftest counts every completion as a whole batch, even a QP's last one.
            Some(count) if self.qps() > 1 => (1..=most).rfind(|it| count % it == 0).unwrap_or(1),
            // Stock perftest's window would include or miss whole waves of completions.
            None if self.qps() > 1 || !is_on_card => 1,
            _ => most,
        }
    }

    /// The flags that every column gets if stock perftest is one of the columns.
    pub(super) fn common_flags(&self, options: &Options, is_on_card: bool) -> Vec<String> {
        let program = options.program();
        let streams = program.metric == Metric::Bandwidth;
        let settings = [
            // Stock perftest sends nothing inline on a device that it does not know.
            ("inline_size", !streams && !program.fetches() && !is_on_card, 0),
            ("outs", program.fetches(), OUTSTANDING_READS),
            ("tx-depth", streams, self.tx_depth(options, is_on_card)),
            (
                "cq-mod",
                streams && !self.has_any(&["post_list"]),
                self.cq_moderation(options, is_on_card),
            ),
        ];
        let open =
            settings.into_iter().filter(|&(long, applies, _)| applies && !self.has_any(&[long]));
        open.map(|(long, _, value)| format!("--{long}={value}")).collect()
    }

    /// The reason, if any, why stock perftest's figure would be wrong or would measure another
    /// test.
    pub fn stock_fault(&self, is_on_card: bool) -> Option<&'static str> {
        let options = self.workload.options()?;
        let streams = options.program().metric == Metric::Bandwidth;
        let loses = streams && self.is_unreliable();
        let iterations = self.iterations(options).filter(|_| streams);
        let has_odd_batch = |count| count % self.cq_moderation(options, is_on_card) != 0;
        let faults = [
            (
                !is_on_card && options.inline.is_some_and(|size| size > 0),
                "it ignores -I on a device that it does not know, such as soft-RoCE",
            ),
            (!options.latency_gap.is_zero(), "its samples include the pause of --latency_gap"),
            (
                options.rate_limit.is_some() && options.limiter != Limiter::StaticRate,
                "it rounds --rate_limit down to whole bursts, and leaves the last pause out of its time",
            ),
            (
                loses && (options.program().verb == Verb::Write || options.bidirectional),
                "on UC and UD it counts what arrives only in a one-way ib_send_bw",
            ),
            (
                loses && iterations.is_some_and(|count| count * self.qps() < LEAST_DATAGRAMS),
                "its receiver reads high over fewer than 500 messages; raise -n",
            ),
            (
                self.qps() > 1
                    && self.has_any(&["cq-mod"])
                    && iterations.is_some_and(has_odd_batch),
                "with several QPs it stops its clock early unless -n is a multiple of -Q",
            ),
        ];
        faults.into_iter().find_map(|(applies, fault)| applies.then_some(fault))
    }
}

#[cfg(test)]
mod tests {
    use crate::spec::Workload;

    use super::*;

    fn case(line: &str) -> Case {
        Case::new(Workload::from_line(line).words).unwrap()
    }

    fn flags(line: &str, is_on_card: bool) -> String {
        let case = case(line);
        case.common_flags(case.workload.options().unwrap(), is_on_card).join(" ")
    }

    #[test]
    fn no_setting_is_left_to_a_default() {
        for (line, on_soft, on_card) in [
            ("ib_send_lat", "--inline_size=0", ""),
            ("ib_send_lat -I 0", "", ""),
            ("ib_read_lat", "--outs=16", "--outs=16"),
            ("ib_write_bw", "--tx-depth=128 --cq-mod=1", "--tx-depth=128 --cq-mod=1"),
            ("ib_write_bw -a -n 5", "--tx-depth=128 --cq-mod=5", "--tx-depth=128 --cq-mod=5"),
            ("ib_write_bw -s 2 -D 4", "--tx-depth=128 --cq-mod=1", "--tx-depth=128 --cq-mod=100"),
            (
                "ib_write_bw -s 4K -D 4 -q 64",
                "--tx-depth=4 --cq-mod=1",
                "--tx-depth=128 --cq-mod=1",
            ),
            ("ib_write_bw -s 2 -q 4 -n 150 -t 200", "--cq-mod=75", "--cq-mod=75"),
            ("ib_write_bw -l 8", "--tx-depth=128", "--tx-depth=128"),
        ] {
            assert_eq!([flags(line, false), flags(line, true)], [on_soft, on_card], "{line}");
        }
    }

    #[test]
    fn stock_perftest_is_left_out_where_its_arithmetic_is_wrong() {
        for (line, cause) in [
            ("ib_send_lat -I 64", "ignores -I"),
            ("ib_read_lat --latency_gap 20000", "include the pause"),
            ("ib_write_bw --rate_limit 4 --rate_units M", "whole bursts"),
            ("ib_write_bw -c UC", "what arrives"),
            ("ib_send_bw -c UD -b", "what arrives"),
            ("ib_send_bw -c UD -n 20", "reads high"),
            ("ib_write_bw -q 4 -n 150 -Q 100", "multiple of -Q"),
        ] {
            assert!(case(line).stock_fault(false).unwrap().contains(cause), "{line}");
        }
        for line in ["ib_send_bw -c UD", "ib_send_lat -c UD", "ib_write_bw -q 4 -n 150"] {
            assert_eq!(case(line).stock_fault(false), None, "{line}");
        }
        assert_eq!(case("ib_send_lat -I 64").stock_fault(true), None);
    }
}
