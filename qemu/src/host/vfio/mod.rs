//! Passes PCI functions of the host through to a guest.

mod binding;
mod checks;
mod loan;
mod memory;

use std::env;

use anyhow::{Context, Result, ensure};

use self::binding::VFIO_DRIVER;
pub(crate) use self::checks::missing_iommu;
pub(crate) use self::loan::{GUARDIAN_COMMAND, Loan, restore_when_input_ends};
use self::memory::Memory;
use crate::host::port::{self, Snapshot};
use crate::host::sysfs::{Function, ROOT_VARIABLE};
use hermit_perftest_outputs::WrongUsage;

/// The first PCI slot of the guest that QEMU gives to nothing else.
const FIRST_PORT_SLOT: usize = 0x10;
const MAX_FUNCTIONS: usize = 8;

/// The functions that one guest gets, and the memory that they reach.
pub(crate) struct Passthrough {
    functions: Vec<Function>,
    /// These go to VFIO too, but not to the guest.
    companions: Vec<Function>,
    memory: Memory,
}

impl Passthrough {
    /// Plans for a guest of at least `memory_mib`. With `exactly`, the size is not rounded up.
    pub fn new(functions: Vec<Function>, memory_mib: u64, exactly: bool) -> Result<Self> {
        let repeats =
            (1..functions.len()).any(|index| functions[..index].contains(&functions[index]));
        ensure!(
            !repeats && functions.len() <= MAX_FUNCTIONS,
            WrongUsage(format!("--vfio takes up to {MAX_FUNCTIONS} functions, each once"))
        );
        let node = functions.first().and_then(|first| first.numa_node());
        Ok(Self {
            functions,
            companions: Vec::new(),
            memory: Memory::choose(memory_mib, exactly, node),
        })
    }

    pub fn with_companions(self, companions: Vec<Function>) -> Self {
        Self { companions, ..self }
    }

    /// All that leave the host.
    fn taken(&self) -> Vec<Function> {
        [&self.functions[..], &self.companions].concat()
    }

    pub fn memory_mib(&self) -> u64 {
        self.memory.mib
    }

    /// The NUMA node of the first function.
    pub fn numa_node(&self) -> Option<u32> {
        self.memory.node
    }

    /// All that the host must change first, each with its fix.
    pub fn problems(&self, may_bind: bool) -> Vec<String> {
        let mut problems = Vec::new();
        let taken = self.taken();
        let of = |&function| checks::problems(function, &taken, may_bind);
        for problem in taken.iter().flat_map(of).chain(self.memory.lock_problem()) {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        problems
    }

    /// What taking the functions from their drivers would do to the host, in lines for `--dry-run`.
    pub fn changes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let moves = |it: &Function| it.folder().exists() && !it.is_bound_to_vfio();
        for function in self.taken().into_iter().filter(moves) {
            let driver = function.driver().unwrap_or("no driver".into());
            let mut line = format!("{function} would go from {driver} to {VFIO_DRIVER}, and back");
            let saved = Snapshot::take(function).describe();
            if !saved.is_empty() {
                line += &format!("; these would be saved and restored:\n  {}", saved.join("\n  "));
            }
            lines.push(line);
        }
        lines
    }

    /// Makes the functions ready for QEMU. Nothing is changed unless every check passes.
    pub fn borrow(&self, may_bind: bool) -> Result<Loan> {
        let mut loan = Loan::take(&self.taken())?;
        let problems = self.problems(may_bind);
        ensure!(problems.is_empty(), problems.join("\nerror: "));
        memory::raise_lock_limit().context("cannot raise the memlock limit")?;
        if may_bind {
            loan.bind_to_vfio()?;
        }
        Ok(loan)
    }

    /// Each function gets a root port, behind which it is a PCI Express endpoint as on the host.
    pub fn qemu_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::from(self.memory.qemu_arguments());
        for (index, function) in self.functions.iter().enumerate() {
            let chassis = index + 1;
            let slot = FIRST_PORT_SLOT + index;
            let port = format!("pcie-root-port,id=port{index},chassis={chassis},addr={slot:#x}");
            // Under a stand-in root, the address must not lead QEMU to a real device.
            let source = match env::var_os(ROOT_VARIABLE) {
                None => format!("host={function}"),
                Some(_) => {
                    format!("sysfsdev={}", function.folder().to_string_lossy().replace(',', ",,"))
                }
            };
            let device = format!("vfio-pci,{source},bus=port{index},rombar=0");
            arguments.extend(["-device".into(), port, "-device".into(), device]);
        }
        arguments
    }

    /// The conditions that a report lists for the passthrough.
    pub fn conditions(&self) -> [(String, String); 2] {
        let functions: Vec<_> = self.functions.iter().map(Function::to_string).collect();
        let pages = self.memory.huge_page_mib.map_or("none".into(), |mib| format!("{mib} MiB"));
        [("passthrough".into(), functions.join(", ")), ("huge_pages".into(), pages)]
    }
}

/// A line about each of the host's ConnectX functions.
pub(crate) fn describe_hcas() -> Vec<String> {
    let describe = |function: Function| {
        let mut facts = vec![format!("{function} {}", function.connectx_model()?)];
        facts.extend(function.physical_function().map(|parent| format!("on {parent}")));
        let most_vfs = function.attribute("sriov_totalvfs");
        if !most_vfs.is_empty() {
            facts.push(format!("{} of {most_vfs} VFs", function.virtual_functions()));
        }
        facts.push(function.driver().unwrap_or("no driver".into()));
        facts.extend(function.rdma_device());
        facts.extend(function.interfaces());
        facts.extend(function.numa_node().map(|node| format!("NUMA node {node}")));
        facts.extend(function.iommu_group().map(|group| format!("IOMMU group {group}")));
        facts.extend(port::uses(function).into_iter().flatten().map(|found| found.what));
        Some(facts.join(", "))
    };
    Function::all().into_iter().filter_map(describe).collect()
}
