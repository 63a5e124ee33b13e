//! How far the Linux guest is tuned.

use serde::{Deserialize, Serialize};

/// Kernel options that spare Linux work that a unikernel does not do, and keep it on its fastest
/// clock.
pub const QUIET: &str = "mitigations=off tsc=reliable";
/// These leave CPU 1 to the program: no other task, no tick, no RCU callback and no interrupt.
const ISOLATION: &str = "isolcpus=nohz,domain,managed_irq,1 nohz_full=1 rcu_nocbs=1 irqaffinity=0";

/// A value of `--linux-tuning`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tuning {
    /// As the distribution ships it.
    Stock,
    /// With [`QUIET`].
    #[default]
    Quiet,
    /// The program also has a CPU of its own, and locks its memory.
    Isolated,
}

impl Tuning {
    /// As the option names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Quiet => "quiet",
            Self::Isolated => "isolated",
        }
    }

    pub(super) fn kernel_options(self) -> String {
        match self {
            Self::Stock => String::new(),
            Self::Quiet => QUIET.into(),
            Self::Isolated => format!("{QUIET} {ISOLATION}"),
        }
    }

    /// The variables that make `init` apply it, and check that it has taken hold. What the user's own
    /// kernel options override is not checked.
    pub(super) fn variables(self, appended: &str) -> String {
        let is_open = |options: &str| {
            let names = |text: &str| {
                Vec::from_iter(
                    text.split(' ').filter_map(|it| Some(it.split_once('=')?.0.to_owned())),
                )
            };
            !names(options).iter().any(|name| names(appended).contains(name))
        };
        let variables = [
            ("CHECK_QUIET=1", self != Self::Stock && is_open(QUIET)),
            ("ISOLATED=1", self == Self::Isolated),
            ("CHECK_ISOLATED=1", self == Self::Isolated && is_open(ISOLATION)),
        ];
        Vec::from_iter(variables.into_iter().filter_map(|(word, is_set)| is_set.then_some(word)))
            .join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_user_leaves_alone_is_checked() {
        assert_eq!(Tuning::Stock.variables(""), "");
        assert_eq!(Tuning::Quiet.variables("idle=poll"), "CHECK_QUIET=1");
        assert_eq!(Tuning::Quiet.variables("idle=poll mitigations=auto"), "");
        assert_eq!(Tuning::Isolated.variables("irqaffinity=1"), "CHECK_QUIET=1 ISOLATED=1");
    }
}
