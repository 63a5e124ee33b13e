//! The launcher: boots Hermit and Linux guests in QEMU, runs tests on them, and compares the results.
//!
//! Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | [`cli`] | The commands: their arguments and what they print |
//! | `fabric` | `fabric`: the rounds of a rack on real nodes |
//! | `experiment` | `compare`: which tests run on which systems, and the results so far |
//! | `presentation` | The forms in which `compare` and `report` show and save a comparison |
//! | `output_folder` | The files that a user's program writes |
//! | `smoke` | The checks of `smoke`, and their JUnit file |
//! | [`session`] | Runs any number of nodes together, and owns every timeout |
//! | `remote` | Nodes on other machines, behind an agent that ssh or srun starts |
//! | [`node`] | One place where a program runs: a Hermit guest, a Linux guest or a process |
//! | [`image`], [`linux`] | What the guests boot |
//! | [`vm`], [`link`] | QEMU, and what its cards are plugged into |
//! | [`spec`] | What is to run and what it reports, as plain data |
//! | [`host`], `terminal`, `sync` | This machine: processes, the cache, PCI and VFIO; the two streams; locking |

pub mod cli;
mod experiment;
mod fabric;
pub mod host;
pub mod image;
pub mod link;
pub mod linux;
pub mod node;
mod output_folder;
mod presentation;
mod remote;
pub mod session;
mod smoke;
pub mod spec;
mod sync;
mod terminal;
pub mod vm;
