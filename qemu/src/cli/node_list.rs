//! Lists of nodes, as Slurm and pdsh write them.

use std::collections::BTreeSet;

use hermit_perftest_fabric::MAX_NODES;

/// An upper bound on the names in a list, so that a huge range is refused before it is expanded.
fn most_names(list: &str) -> f64 {
    let count = |ranges: &str| {
        let len = |range: &str| {
            let (first, last) = range.split_once('-')?;
            Some((last.trim().parse::<f64>().ok()? - first.trim().parse::<f64>().ok()?).abs() + 1.0)
        };
        ranges.split(',').map(|range| len(range).unwrap_or(1.0)).sum::<f64>()
    };
    let (mut total, mut of_name) = (0.0, 1.0);
    for (index, part) in list.split(['[', ']']).enumerate() {
        if index % 2 == 1 {
            of_name *= count(part);
        } else if let commas @ 1.. = part.matches(',').count() {
            total += std::mem::replace(&mut of_name, 1.0) + (commas - 1) as f64;
        }
    }
    total + of_name
}

/// Expands a list such as `node[01-16],login`. Names may also stand on lines of their own.
pub fn parse(list: &str) -> Result<Vec<String>, String> {
    let words = list.split([',', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty());
    let list = Vec::from_iter(words).join(",");
    if most_names(&list) > MAX_NODES as f64 {
        return Err(format!("it is over the limit of {MAX_NODES} nodes"));
    }
    // The parser knows only the letters of host names, and ssh's names may have a user or an underscore.
    let escaped = [("@", ".-at-."), ("_", ".-underscore-.")];
    let list = escaped.iter().fold(list, |list, (letter, escape)| list.replace(letter, escape));
    let names = hostlist_parser::parse(&list)
        .map_err(|_| "expected names or ranges, such as a,node[01-16]")?;
    let names = Vec::from_iter(names.into_iter().map(|name| {
        escaped.iter().fold(name, |name, (letter, escape)| name.replace(escape, letter))
    }));
    match names.iter().find(|name| name.starts_with('-')) {
        Some(name) => Err(format!("{name} is no host name")),
        None if BTreeSet::from_iter(&names).len() < 2 => {
            Err("a fabric has at least 2 nodes".into())
        }
        None => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_slurm_and_people_write_them() {
        for (list, names) in [
            ("node[08-10]", "node08 node09 node10"),
            ("r[1-2]n[1,3], login.example", "r1n1 r1n3 r2n1 r2n3 login.example"),
            ("root@gpu_[9-10]-ib,198.51.100.7", "root@gpu_9-ib root@gpu_10-ib 198.51.100.7"),
            ("a\r\nb\r\n", "a b"),
        ] {
            assert_eq!(parse(list).unwrap().join(" "), names);
        }
        assert_eq!(parse("n[1-2048]").unwrap().len(), 2048);
        for list in [
            "",
            "a",
            "a,a",
            "n[1-",
            "n[1-2],b]",
            "a,-oProxyCommand=x",
            "a,b;c",
            "n[1-99999999999]",
            "a[1-99]b[1-99]",
            "n[1-2048],b",
        ] {
            assert!(parse(list).is_err(), "{list}");
        }
    }
}
