//! Compiles the C program. The launcher sets the compiler up for Hermit's C library.

use std::env;

fn main() {
    let headers = env::var("DEP_IBV_HERMIT_INCLUDE").expect("ibv-hermit-sys names its headers");
    cc::Build::new()
        .file("src/main.c")
        .include(headers)
        .define("main", "c_main")
        .pic(true)
        .warnings_into_errors(true)
        .compile("program");
    println!("cargo::rerun-if-changed=src/main.c");
}
