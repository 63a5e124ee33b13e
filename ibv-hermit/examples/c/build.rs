//! Compiles the C program with the host's compiler, and with no C library.

use std::env;

fn main() {
    let headers = env::var("DEP_IBV_HERMIT_INCLUDE").expect("ibv-hermit-sys names its headers");
    cc::Build::new()
        .file("src/main.c")
        .include(headers)
        .define("main", "c_main")
        .pic(true)
        // Interrupts use the program's stack, and nothing provides the stack protector's canary.
        .flags(["-ffreestanding", "-mno-red-zone", "-fno-stack-protector"])
        .warnings_into_errors(true)
        .compile("program");
    println!("cargo::rerun-if-changed=src/main.c");
}
