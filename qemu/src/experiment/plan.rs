//! Which tests run, and on which systems.

use anyhow::{Result, bail, ensure};
use hermit_perftest_bench::options::{Connection, Limiter, Options};
use hermit_perftest_bench::{Metric, Verb};
use hermit_perftest_report::Quantity::{self, Bandwidth, MedianLatency, MessageRate, P99Latency};

use super::site::Traits;
use crate::spec::{Idle, Place, Program, Role, Stack, System, Workload};
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_tools::Command;

/// More samples than this take too long over a serial line, so only their summary is kept.
const MOST_LISTED_SAMPLES: u64 = 25_000;
/// With this flag our programs send their result file to the launcher, and write none.
const TO_JSON: &str = "--out_json";
/// Flags that would remove or change stock perftest's table, from which its figures are read, or
/// keep it from ending.
const SPOILERS: [&str; 6] =
    ["run_infinitely", "output", "report-cycles", "report-both", "out_json", "out_json_file"];
const NOT_IN_STOCK: [&str; 6] = [
    "credits",
    "data_validation",
    "data_validation_debug",
    "checksum",
    "negotiation_bytes",
    "send_with_imm",
];
/// Linux has no masked atomics, and a comparison gives each guest one port.
const NOT_COMPARABLE: [&str; 2] = ["masked_atomics", "dualport"];
/// Flags that rule out `-e` for stock perftest. It refuses `-e` with `duration`, and can sleep for
/// ever with the others.
const NOT_WITH_EVENTS: [&str; 7] =
    ["duration", "bidirectional", "qp", "cq-mod", "post_list", "all", "connection"];
const NOT_ON_THE_FLOOR: [&str; 14] = [
    "threads",
    "ipv6",
    "mcg",
    "write_with_imm",
    "send_with_imm",
    "connection",
    "qp",
    "ib-dev",
    "rdma_cm",
    "comm_rdma_cm",
    "use-srq",
    "data_validation",
    "data_validation_debug",
    "checksum",
];

/// The name of the test that times a boot, and the command that ends that boot.
const BOOT: &str = "boot";
const FIRST_WRITES: &str = "ib_write_lat -n 5";

/// A value of `--suite`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suite {
    /// Write latency, bandwidth and message rate
    Quick,
    /// Those, and the latency of send, read and atomic
    Verbs,
    /// Write latency and bandwidth from small messages to 64 KiB
    Sizes,
    /// multi_mr, mr_reg_time and sample_stream
    Tools,
    /// Noise, wake-ups, control calls and start-up
    System,
}

/// A command, its `-n` on soft-RoCE and on a card, the figures to keep, and its suites. Emulated
/// Linux moves about 8 MiB and 5000 messages a second.
type Entry = (&'static str, [Option<u32>; 2], &'static [Quantity], &'static [Suite]);

const CATALOGUE: [Entry; 20] = {
    use Suite::{Quick, Sizes, Tools, Verbs};
    const TAIL: &[Quantity] = &[MedianLatency, P99Latency];
    const PINGS: [Option<u32>; 2] = [None, Some(20_000)];
    const fn counts(soft: u32, card: u32) -> [Option<u32>; 2] {
        [Some(soft), Some(card)]
    }
    [
        ("ib_write_lat", PINGS, TAIL, &[Quick, Verbs, Sizes]),
        ("ib_write_bw", counts(200, 50_000), &[Bandwidth], &[Quick, Verbs, Sizes]),
        ("ib_write_bw -s 2", counts(10_000, 5_000_000), &[MessageRate], &[Quick, Verbs]),
        ("ib_send_lat", PINGS, TAIL, &[Verbs]),
        ("ib_read_lat", PINGS, TAIL, &[Verbs]),
        ("ib_atomic_lat", PINGS, TAIL, &[Verbs]),
        ("ib_write_lat -s 128", counts(300, 5000), &[MedianLatency], &[Sizes]),
        ("ib_write_lat -s 4096", counts(200, 5000), &[MedianLatency], &[Sizes]),
        ("ib_write_lat -s 65536", counts(50, 5000), &[MedianLatency], &[Sizes]),
        ("ib_write_bw -s 16", counts(5000, 2_000_000), &[Bandwidth], &[Sizes]),
        ("ib_write_bw -s 256", counts(5000, 2_000_000), &[Bandwidth], &[Sizes]),
        ("ib_write_bw -s 4096", counts(1500, 500_000), &[Bandwidth], &[Sizes]),
        ("multi_mr -c 200", [None; 2], &[], &[Tools]),
        ("mr_reg_time", [None; 2], &[], &[Tools]),
        ("sample_stream --count 1000", [None; 2], &[], &[Tools]),
        ("os_noise", [None; 2], &[], &[Suite::System]),
        ("irq_latency", [None; 2], &[], &[Suite::System]),
        ("control_time -q 1", [None; 2], &[], &[Suite::System]),
        ("control_time -q 1000", counts(1, 3), &[], &[Suite::System]),
        (BOOT, [None; 2], &[], &[Suite::System]),
    ]
};

/// One command line of a comparison.
pub struct Case {
    /// The command, parsed as a server would parse it.
    pub workload: Workload,
    /// As typed.
    pub words: Vec<String>,
    /// The user's program that the first word names, with the words for each end.
    app: Option<Workload>,
    /// The quantities to report. An empty list means all.
    quantities: &'static [Quantity],
    /// Whether it is of the quick suite, and so short that it can have many runs.
    pub is_quick: bool,
    /// Whether it measures the start of new guests, and not the command.
    pub is_boot: bool,
    /// Whether its programs are to list every sample.
    pub lists_samples: bool,
}

impl Case {
    fn keeping(words: Vec<String>, quantities: &'static [Quantity]) -> Self {
        let workload = Workload::new(words.clone()).for_role(Role::Server);
        Self {
            workload,
            words,
            app: None,
            quantities,
            is_quick: false,
            is_boot: false,
            lists_samples: false,
        }
    }

    /// The user's own command.
    pub fn new(words: Vec<String>) -> Result<Self> {
        let case = Self::keeping(words, &[]);
        let spoiler = SPOILERS.into_iter().find(|flag| case.has_any(&[flag]));
        if let Some(flag) = spoiler.or(case.workload.json_file().map(|_| "out_json")) {
            let message =
                format!("compare makes its own report, so leave out --{flag}; `pair` takes it");
            return Err(WrongUsage(message).into());
        }
        if let Some(flag) = NOT_COMPARABLE.into_iter().find(|flag| case.has_any(&[flag])) {
            let message =
                format!("compare has no Linux side for --{flag}; `pair` and `run` take it");
            return Err(WrongUsage(message).into());
        }
        ensure!(
            case.words[0] != "mr_reg",
            WrongUsage("mr_reg is a check; compare mr_reg_time, which times it".into())
        );
        Ok(case)
    }

    /// A user's program. One with the name of a perftest program gets the flags that stock perftest would.
    pub fn of_app(app: Workload) -> Result<Self> {
        let name = app.app().map(|app| app.name.clone());
        let words = Vec::from_iter(name.into_iter().chain(app.words.iter().cloned()));
        let is_perftest = hermit_perftest_bench::Program::named(&words[0]).is_some();
        let case = if is_perftest {
            Self::new(words)?
        } else {
            Self { workload: app.clone(), ..Self::keeping(words, &[]) }
        };
        Ok(Self { app: Some(app), ..case })
    }

    /// What to run for the [words on a system](Self::words_on).
    pub(super) fn workload_of(&self, words: &[String]) -> Workload {
        let Some(mut app) = self.app.clone() else { return Workload::new(words.into()) };
        app.words = words[1..].into();
        app
    }

    /// The tests of these suites, each once.
    pub fn of_suites(suites: &[Suite], on_a_card: bool) -> Vec<Self> {
        let chosen =
            CATALOGUE.into_iter().filter(|entry| entry.3.iter().any(|it| suites.contains(it)));
        let case = |(command, counts, quantities, suites): Entry| {
            let is_boot = command == BOOT;
            let count = counts[usize::from(on_a_card)].map(|count| format!(" -n {count}"));
            let line = if is_boot {
                FIRST_WRITES.into()
            } else {
                command.to_string() + &count.unwrap_or_default()
            };
            let is_quick = suites.contains(&Suite::Quick);
            Self {
                is_quick,
                is_boot,
                ..Self::keeping(Workload::from_line(&line).words, quantities)
            }
        };
        chosen.map(case).collect()
    }

    /// Whether `test` holds for the benchmark's options. Always false for a tool.
    pub(super) fn holds(&self, test: impl FnOnce(&Options) -> bool) -> bool {
        self.workload.options().is_some_and(test)
    }

    /// Whether the command line has one of these flags, by their long names.
    pub fn has_any(&self, flags: &[&str]) -> bool {
        self.holds(|options| flags.iter().any(|flag| options.was_given(flag)))
    }

    pub(super) fn uses_events(&self) -> bool {
        self.holds(|options| options.events)
    }

    pub fn keeps(&self, quantity: Quantity) -> bool {
        self.quantities.is_empty() || self.quantities.contains(&quantity)
    }

    /// The command, quoted for a shell.
    pub fn command(&self) -> String {
        if self.is_boot { BOOT.into() } else { shell_words::join(&self.words) }
    }

    /// Whether `-U` makes it list samples.
    pub fn has_samples(&self) -> bool {
        let is_counted =
            |it: &Options| it.program().metric == Metric::Latency && it.duration.is_none();
        !self.is_boot
            && (self.holds(is_counted)
                || self.workload.tool().is_some_and(Command::can_list_samples))
    }

    fn measures_the_system(&self) -> bool {
        self.is_boot || self.workload.tool().is_some_and(Command::measures_the_system)
    }

    pub fn has_peer(&self) -> bool {
        self.app.is_some() || !Workload::new(self.words.clone()).works_alone()
    }

    /// Refuses what the Linux guest cannot do without a card.
    pub fn check_for_soft_roce(&self) -> Result<()> {
        let lack =
            match self.workload.options().map(|options| (options.connection, options.limiter)) {
                Some((transport @ (Connection::Xrc | Connection::Dc), _)) => transport.name(),
                Some((_, Limiter::StaticRate)) => "static rate",
                _ => return Ok(()),
            };
        bail!(WrongUsage(format!(
            "compare has no Linux side for this, since soft-RoCE has no {lack}; \
             use `pair`, or --hosts with real cards"
        )))
    }

    /// The command line for `system`, or `None` if it cannot run there. The user's flags come last.
    pub fn words_on(&self, system: System, is_on_cards: bool) -> Option<Vec<String>> {
        let mut words = vec![self.words[0].clone()];
        words.extend(self.flags_on(system, is_on_cards)?);
        let options = self.workload.options();
        if let Some(options) = options.filter(|_| self.runs_on_stock(is_on_cards)) {
            words.extend(self.common_flags(options, is_on_cards));
        }
        if system.program == Program::Ours {
            words.push(TO_JSON.into());
        }
        Some([&words, &self.words[1..]].concat())
    }

    fn runs_on_stock(&self, is_on_cards: bool) -> bool {
        self.workload.options().is_some()
            && !self.is_boot
            && !self.has_any(&NOT_IN_STOCK)
            && self.stock_fault(is_on_cards).is_none()
    }

    /// The flags that choose `system`, or `None` if it cannot run there.
    fn flags_on(&self, system: System, is_on_cards: bool) -> Option<Vec<String>> {
        let options = self.workload.options();
        let sleeps = self.uses_events();
        let is_stock = self.runs_on_stock(is_on_cards);
        let may_sleep = options.is_some_and(|options| options.program().verb != Verb::Write)
            && !self.has_any(&NOT_WITH_EVENTS);
        let own: &[&str] = match (system.stack, system.program, system.idle) {
            (_, Program::App, _) => &[],
            (_, _, Idle::Spin) if sleeps => return None,
            (Stack::Floor, ..) | (.., Idle::Halt) if self.measures_the_system() => return None,
            // On a card only a completion event ends a halt, as on Linux's own stack.
            (Stack::Ours, _, Idle::Halt) if is_on_cards && !sleeps => {
                may_sleep.then_some(&["-e"])?
            }
            (Stack::Ours, ..) => &[],
            (Stack::Floor, ..) if options.is_some() && !self.has_any(&NOT_ON_THE_FLOOR) => {
                &["-d", "floor0"]
            }
            (Stack::Linux, Program::Ours, _) if self.holds(Options::is_dc) => return None,
            (Stack::Linux, Program::Stock, _) if !is_stock => return None,
            (Stack::Linux, _, idle) if idle == Idle::Spin || sleeps => &[],
            (Stack::Linux, Program::Stock, _) if may_sleep => &["-e"],
            _ => return None,
        };
        // Stock perftest gives its distribution only as a list of samples, printed after the run.
        let is_short = |options: &Options| {
            options.program().metric == Metric::Latency
                && options.total_iterations().is_some_and(|count| count <= MOST_LISTED_SAMPLES)
        };
        let lists = (self.lists_samples || system.program != Program::Ours && self.holds(is_short))
            && !self.has_any(&["report-unsorted", "report-histogram", "report-histogrm"]);
        Some(own.iter().chain(lists.then_some(&"-U")).map(|&flag| flag.into()).collect())
    }
}

/// The columns that at least one case runs on. The first is Hermit with the site's idle policy, and
/// the last is the Linux guest that it is compared with.
pub fn systems(cases: &[Case], site: Traits) -> Vec<System> {
    if cases.iter().any(|case| case.app.is_some()) {
        return vec![System::HERMIT_APP, System::LINUX_APP];
    }
    let idle = if cases.iter().all(Case::uses_events) { Idle::Halt } else { site.idle };
    let other = if idle == Idle::Spin { Idle::Halt } else { Idle::Spin };
    let ours = |system: System| [idle, other].map(|idle| system.with_idle(idle));
    let theirs = |system: System| [Idle::Halt, Idle::Spin].map(|idle| system.with_idle(idle));
    let floor = |system: System| site.has_floor.then(|| system.with_idle(idle));
    let linux = [ours(System::SAME_STACK), theirs(System::LINUX_OWN), theirs(System::LINUX_STOCK)];
    let linux = linux.into_iter().flatten();
    let native = linux.clone().map(|system| System { place: Place::Host, ..system });

    let mut systems = Vec::from(ours(System::HERMIT));
    systems.extend([System::FLOOR, System::LINUX_FLOOR].into_iter().filter_map(floor));
    systems.extend(native.filter(|_| site.is_on_hosts).chain(linux));
    systems.retain(|&system| {
        cases.iter().any(|case| case.flags_on(system, site.is_on_cards).is_some())
    });
    systems
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Kernel;

    /// The columns on Hermit and on Linux's own stack. Those of the same stack on Linux must mirror Hermit's.
    fn columns_on(line: &str, is_on_cards: bool) -> Vec<String> {
        let case = [Case::new(Workload::from_line(line).words).unwrap()];
        let flags = |system: System| case[0].flags_on(system, is_on_cards).unwrap().join(" ");
        let site =
            Traits { idle: Idle::Spin, has_floor: !is_on_cards, is_on_hosts: false, is_on_cards };
        let (mirrored, others): (Vec<_>, Vec<_>) =
            systems(&case, site).into_iter().partition(|it| it.uses_vfio());
        let on_hermit = others.iter().filter(|it| it.kernel == Kernel::Hermit);
        assert_eq!(on_hermit.clone().count(), mirrored.len());
        for &system in on_hermit {
            assert_eq!(flags(system), flags(System { kernel: Kernel::Linux, ..system }));
        }
        others.into_iter().map(|it| format!("{} {}", flags(it), it.name()).trim().into()).collect()
    }

    fn columns(line: &str) -> Vec<String> {
        columns_on(line, false)
    }

    #[test]
    fn on_a_card_only_events_make_a_halting_column() {
        let (spin, own, stock) = ("Hermit (spin)", "Linux, our loops (spin)", "Linux (spin)");
        assert_eq!(columns_on("ib_write_bw", true), [spin, own, stock]);
        assert_eq!(
            columns_on("ib_read_bw", true),
            [spin, "-e Hermit (halt)", own, "-e Linux (halt)", stock]
        );
    }

    #[test]
    fn stock_perftest_gets_no_flag_twice() {
        let line = "ib_read_lat -U -e -o 4 --disable_pcie_relaxed";
        let case = Case::new(Workload::from_line(line).words).unwrap();
        let words = case.words_on(System::LINUX_STOCK.with_idle(Idle::Halt), false).unwrap();
        assert_eq!(words.join(" "), line);
    }

    #[test]
    fn each_test_runs_wherever_it_can() {
        let (spin, halt, own) = ("Hermit (spin)", "Hermit (halt)", "Linux, our loops (spin)");
        let floor = "-d floor0 Floor (spin)";
        let stock = "Linux (spin)";
        assert_eq!(columns("ib_write_bw"), [spin, halt, floor, own, stock]);
        assert_eq!(columns("ib_read_lat -D 2"), [spin, halt, floor, own, stock]);
        assert_eq!(
            columns("ib_read_lat -n 99999"),
            [spin, halt, floor, own, "-e Linux (halt)", stock]
        );
        assert_eq!(columns("ib_send_bw -c UD"), [spin, halt, own, stock]);
        assert_eq!(columns("ib_send_bw --data_validation"), [spin, halt, own]);
        assert_eq!(columns("ib_send_bw -g -c UD"), [spin, halt, own, stock]);
        assert_eq!(columns("ib_write_bw --ipv6"), [spin, halt, own, stock]);
        assert_eq!(columns("ib_write_bw -c DC"), [spin, halt, stock]);
        assert_eq!(columns("ib_write_bw -c UC"), [spin, halt, own]);
        assert_eq!(columns("mr_reg_time"), [spin, halt, own]);
        assert_eq!(columns("os_noise"), [spin, own]);
        assert_eq!(
            columns("ib_send_lat -e -R"),
            ["Hermit (halt)", "Linux, our loops (halt)", "-U Linux (halt)"]
        );
    }

    #[test]
    fn the_columns_differ_only_in_how_they_report() {
        let case = Case::new(Workload::from_line("ib_send_lat -s 8").words).unwrap();
        let line = |system| case.words_on(system, false).unwrap().join(" ");
        assert_eq!(line(System::LINUX_OWN), format!("ib_send_lat --inline_size=0 {TO_JSON} -s 8"));
        assert_eq!(line(System::LINUX_STOCK), "ib_send_lat -U --inline_size=0 -s 8");
    }

    #[test]
    fn what_linux_cannot_run_is_refused() {
        for line in [
            "ib_atomic_bw --masked_atomics=0x80",
            "ib_write_bw -O",
            "ib_write_bw -c DC",
            "ib_send_bw -cXRC",
        ] {
            let case = Case::new(Workload::from_line(line).words);
            let refusal = case.and_then(|case| case.check_for_soft_roce()).unwrap_err();
            assert!(refusal.to_string().contains("no Linux side"), "{line}: {refusal}");
        }
    }

    #[test]
    fn every_suite_holds_valid_commands() {
        for on_a_card in [false, true] {
            let cases = Case::of_suites(
                &[Suite::Quick, Suite::Verbs, Suite::Sizes, Suite::Tools, Suite::System],
                on_a_card,
            );
            assert!(
                cases.len() == CATALOGUE.len() && cases.iter().all(|it| it.workload.is_runnable())
            );
        }
    }
}
