//! The options that choose the link between guests on this host.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_switch::{Core, Impairments, Protocol};

use super::values::parse_percent;
use crate::host;
use crate::link::{LONGEST_HOLD, Wiring};
use crate::session::link_trial;
use crate::spec::Machine;
use crate::vm::Qemu;

/// Beyond this the handshake's own timeouts expire.
const MAX_DELAY: Duration = Duration::from_millis(500);
const DEFAULT_SEED: u64 = 1;

#[derive(Args)]
pub struct LinkOptions {
    /// What joins the guests [default: shared-memory where QEMU can, but socket for run]
    #[arg(long, value_name = "KIND", value_parser = protocol_parser())]
    pub link: Option<Protocol>,
    /// Lose this share of the frames, in each direction
    #[arg(long, value_name = "PERCENT", value_parser = parse_chance)]
    loss: Option<f64>,
    /// Delay every frame by this long, such as 50us or 2ms
    #[arg(long, value_name = "TIME", value_parser = parse_delay)]
    delay: Option<Duration>,
    /// Hold back this share of the frames, for up to 1 ms
    #[arg(long, value_name = "PERCENT", value_parser = parse_chance)]
    reorder: Option<f64>,
    /// Decides which frames are lost and held back, and in compare the order of the systems
    /// [default: 1, but in compare a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[arg(skip)]
    is_seed_claimed: bool,
}

fn protocol_parser() -> impl TypedValueParser<Value = Protocol> {
    let value = |protocol, help| PossibleValue::new(Wiring::name_of(protocol)).help(help);
    let values = [
        value(
            Protocol::VhostUser,
            "A switch in the launcher copies frames between the guests' memory",
        ),
        value(Protocol::Frames, "QEMU sends each frame over a Unix socket"),
    ];
    let is_socket = |name: String| name == Wiring::name_of(Protocol::Frames);
    PossibleValuesParser::new(values)
        .map(move |name| if is_socket(name) { Protocol::Frames } else { Protocol::VhostUser })
}

/// A percentage as a chance from 0 to 1.
fn parse_chance(text: &str) -> Result<f64, &'static str> {
    let percent = parse_percent(text).ok().filter(|&percent| percent <= 100.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage from 0 to 100, such as 0.5")
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    let is_usable =
        |delay: &Duration| *delay <= MAX_DELAY && delay.subsec_nanos().is_multiple_of(1000);
    let delay = humantime::parse_duration(text).ok().filter(is_usable);
    delay.ok_or("expected whole microseconds up to 500ms, with a unit, such as 50us or 2ms")
}

impl LinkOptions {
    /// The ids of the options that only a link has a use for, for clap's rules.
    pub const ALL: [&str; 4] = ["link", "loss", "delay", "reorder"];

    /// Returns the seed for a caller that has its own use for it. If none was given, it draws one.
    pub fn claim_seed(&mut self) -> u64 {
        self.is_seed_claimed = true;
        *self.seed.get_or_insert_with(|| fastrand::u64(..1_000_000))
    }

    pub fn impairments(&self) -> Result<Impairments> {
        ensure!(
            self.seed.is_none() || self.is_seed_claimed || self.loss.or(self.reorder).is_some(),
            WrongUsage("--seed needs --loss or --reorder".into())
        );
        Ok(Impairments {
            loss: self.loss.unwrap_or(0.0),
            delay: self.delay.unwrap_or_default(),
            reordering: self.reorder.unwrap_or(0.0),
            longest_hold: LONGEST_HOLD,
            only: None,
        })
    }

    /// Chooses the link for two guests like `machine`, and the QEMU that can do it. `needs_queues` is
    /// whether a guest runs several threads on the software device. `spare_cpu` is a CPU that has been
    /// set aside for I/O.
    pub fn choose(
        &self,
        machine: &mut Machine,
        needs_queues: bool,
        spare_cpu: Option<usize>,
    ) -> Result<Wiring> {
        self.choose_or(None, machine, needs_queues, spare_cpu)
    }

    /// As [`choose`](Self::choose), with `usual` in the place of a missing `--link`.
    pub fn choose_or(
        &self,
        usual: Option<Protocol>,
        machine: &mut Machine,
        needs_queues: bool,
        spare_cpu: Option<usize>,
    ) -> Result<Wiring> {
        let usage = |message: &str| WrongUsage(message.into());
        let impairments = self.impairments()?;
        let is_virtio = machine.card.model_variant().is_none() && !machine.card.is_intel();
        let protocol = match self.link.or(usual) {
            _ if machine.card.is_intel() && needs_queues => {
                bail!(usage("an Intel card has one pair of queues here; leave out --threads"))
            }
            Some(Protocol::VhostUser) if !is_virtio => {
                bail!(usage(&format!("--device {} takes only --link socket", machine.card.name())))
            }
            _ if !is_virtio => Protocol::Frames,
            Some(Protocol::Frames) if needs_queues => {
                bail!(usage(
                    "--link socket has one queue, and --threads needs one for each; use --link shared-memory"
                ))
            }
            Some(Protocol::Frames) => Protocol::Frames,
            _ => match link_trial::check(machine.accelerator, false) {
                Ok(()) => Protocol::VhostUser,
                Err(_) if self.link.is_none() && !needs_queues => Protocol::Frames,
                Err(error) => use_backport(machine, error).map(|()| Protocol::VhostUser)?,
            },
        };
        let has_spare_core = || host::has_spare_cores(2 * (usize::from(machine.cpus) + 1));
        let polls = protocol == Protocol::VhostUser && (spare_cpu.is_some() || has_spare_core());
        let core = if polls { Core::Spare(spare_cpu) } else { Core::Shared };
        Ok(Wiring { protocol, impairments, seed: self.seed.unwrap_or(DEFAULT_SEED), core })
    }
}

/// `error` is why the selected QEMU will not do.
fn use_backport(machine: &mut Machine, error: anyhow::Error) -> Result<()> {
    let selected = Qemu::selected()?;
    let problem = format!("{} cannot do --link shared-memory ({error:#})", selected.describe());
    ensure!(!selected.is_named, "{problem}; name a newer QEMU, or use --link socket");
    machine.needs_backport = true;
    let fetched = machine.qemu().map(drop);
    fetched.with_context(|| {
        format!("{problem}. Install a newer QEMU, since Debian's could not be fetched")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_and_times_are_read_as_people_type_them() {
        assert_eq!(["2", "2%", "2 %", "2.0"].map(parse_chance), [Ok(0.02); 4]);
        assert!(["-1", "101", "NaN", "2,5", ""].map(parse_chance).iter().all(Result::is_err));
        let delay = Ok(Duration::from_micros(1500));
        assert_eq!(["1500us", "1500µs", "1.5ms", "1ms 500us"].map(parse_delay), [delay; 4]);
        assert!(["5", "501ms", "10ns", "-1ms"].map(parse_delay).iter().all(Result::is_err));
    }
}
