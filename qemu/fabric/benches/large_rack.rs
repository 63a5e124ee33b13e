//! Plans, stores, reads and draws a large rack on both systems, with simulated results.
//!
//! `cargo bench -p hermit-perftest-fabric [-- NODES]` leaves the files in `target/tmp`.

#[path = "../tests/common/mod.rs"]
mod common;

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use anyhow::Result;
use hermit_perftest_fabric::{Flow, Pattern, Results, Store, measure, render};

fn main() -> Result<()> {
    let nodes = env::args().find_map(|word| word.parse().ok()).unwrap_or(1024);
    let file = |ending| Path::new(env!("CARGO_TARGET_TMPDIR")).join("rack").with_extension(ending);
    let slowdown = move |flow: Flow| {
        if flow.ends().contains(&(nodes / 3)) || flow.ends() == [2, 3] { 4.0 } else { 1.0 }
    };
    let start = Instant::now();
    let lap = |step: &str| println!("{:5.2} s  {step}", start.elapsed().as_secs_f64());

    let store = Store::new(common::results(nodes, 2, Pattern::Pairs), &file("json"));
    measure(&mut common::Simulated::new(1, slowdown), &store)?;
    drop(store);
    lap("planned, judged and stored");
    let results = Results::from_json(&fs::read_to_string(file("json"))?)?;
    lap("read");
    for (ending, render) in [
        ("txt", render::text as fn(&Results) -> String),
        ("html", render::html),
        ("csv", render::csv),
    ] {
        fs::write(file(ending), render(&results))?;
        lap(&format!("{ending}, {} KiB", file(ending).metadata()?.len() >> 10));
    }
    let status = fs::read_to_string("/proc/self/status")?;
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());
    Ok(())
}
