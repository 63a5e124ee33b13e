//! `unpack-debian NAME SUITE PACKAGE...` unpacks packages into the cache once, and prints the folder.

fn main() -> anyhow::Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let [name, suite, packages @ ..] = &words[..] else {
        anyhow::bail!("give NAME SUITE PACKAGE...")
    };
    println!("{}", hermit_perftest::host::apt::unpacked(name, &[suite], packages)?.display());
    Ok(())
}
