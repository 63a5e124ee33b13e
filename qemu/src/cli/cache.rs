//! `cache`: what the launcher has downloaded and built.

use anyhow::Result;
use clap::Args;
use hermit_image_builder::cache_dir;

use crate::host::cache;
use crate::terminal::streams::print;

#[derive(Args)]
pub struct Cache {
    /// Empty it. All of it is made again when it is needed
    #[arg(long)]
    clear: bool,
}

pub fn run(arguments: &Cache) -> Result<()> {
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let entries = cache::entries()?;
    let total = mib(entries.iter().map(|(_, bytes)| bytes).sum());
    let folder = cache_dir()?;
    if arguments.clear {
        cache::clear()?;
        print(format_args!("Deleted {total:.1} MiB from {}", folder.display()));
    } else {
        entries
            .iter()
            .for_each(|(name, bytes)| print(format_args!("{:8.1} MiB  {name}", mib(*bytes))));
        print(format_args!("{total:8.1} MiB  in {}", folder.display()));
    }
    Ok(())
}
