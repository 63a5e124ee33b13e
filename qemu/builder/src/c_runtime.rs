//! Builds the object that every C program is linked with: the kernel, the drivers and the verbs.

use std::path::Path;

use anyhow::Result;

use crate::Builder;
use crate::toolchain::{Target, run};

/// What C code may refer to. Every other symbol becomes local, so that none clashes with a program's.
const EXPORTS: [&str; 10] = [
    "_ibv_*",
    "ibv_*",
    "rdma_*",
    "*_to_ibv_rate",
    "__clone",
    "__unmapself",
    "__errno_location",
    "___errno_location",
    "_start",
    "program_main",
];

impl Builder {
    /// Writes the object to `object`.
    pub fn c_runtime(&self, object: &Path) -> Result<()> {
        let kernel = self.kernel_object()?;
        // Even this much debug information gives every function its unwind table.
        let flags = ["-pibv-hermit-c-runtime", "--", "-Cdebuginfo=line-tables-only"];
        run(self.program_cargo("rustc").args(flags))?;
        let mut linker = self.toolchain.llvm_tool("rust-lld");
        linker.args(["-flavor", "gnu", "-r", "--undefined=main", "--undefined-glob=sys_*"]);
        linker.args(EXPORTS.map(|symbol| format!("--undefined-glob={symbol}")));
        linker.arg(self.output(Target::Hermit, "libc_runtime.a")).arg(kernel);
        run(linker.arg("-o").arg(object))?;

        let objcopy = || self.toolchain.llvm_tool("rust-objcopy");
        let keep = EXPORTS.map(|symbol| format!("--keep-global-symbol={symbol}"));
        run(objcopy().arg("--wildcard").args(keep).arg(object))?;
        // Rust's standard library calls a `main` too. A program may bring a verb of its own.
        let names = ["--redefine-sym=main=runtime_main", "--redefine-sym=program_main=main"];
        let bitcode = ["--remove-section=.llvmbc", "--remove-section=.llvmcmd"];
        let weaken = ["--wildcard", "--weaken-symbol=ibv_*", "--weaken-symbol=rdma_*"];
        run(objcopy().args(names).args(bitcode).args(weaken).arg(object))
    }
}
