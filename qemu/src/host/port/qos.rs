//! Quality of service: the card's DCB settings, and the kernel's qdiscs.

use anyhow::Result;

use super::setting::{Command, Setting};
use super::tool::{Tool, values_of};

/// Each object of `dcb`, with the groups of its keywords that are valid only together.
const DCB_OBJECTS: [(&str, &[&[&str]]); 4] = [
    (
        "ets",
        &[
            &["willing", "tc-tsa", "tc-bw", "pg-bw", "prio-tc"],
            &["reco-tc-tsa", "reco-tc-bw", "reco-prio-tc"],
        ],
    ),
    ("maxrate", &[&["tc-maxrate"]]),
    ("pfc", &[&["prio-pfc"], &["delay"], &["macsec-bypass"]]),
    ("buffer", &[&["prio-buffer", "buffer-size"]]),
];
/// The qdiscs that `tc` shows in full. It rounds a shaper's burst, and hides mqprio's offload.
const RESTORABLE_QDISCS: [&str; 8] =
    ["bfifo", "clsact", "fq", "fq_codel", "ingress", "mq", "pfifo", "pfifo_fast"];

/// What follows `keyword`: one word, or a map such as `0:off 1:on`.
pub fn dcb_value<'a>(text: &'a str, keyword: &str) -> Vec<&'a str> {
    let rest = text.split_whitespace().skip_while(|&word| word != keyword).skip(1).enumerate();
    rest.take_while(|(index, word)| *index == 0 || word.contains(':')).map(|it| it.1).collect()
}

/// mlx5 shows 100% for each class outside ETS, but `dcb` takes only shares that add up to 100%.
fn ets_shares(text: &str) -> Vec<String> {
    let classes = dcb_value(text, "tc-bw").into_iter().zip(dcb_value(text, "tc-tsa"));
    let share =
        |(class, (share, algorithm)): (usize, (&str, &str))| match algorithm.ends_with(":ets") {
            true => share.into(),
            false => format!("{class}:0"),
        };
    classes.enumerate().map(share).collect()
}

pub fn dcb(name: &str) -> Result<Vec<Setting>> {
    let show = |object| Tool::Dcb.query(&[object, "show", "dev", name]);
    let command = |object, verb| Command::new(Tool::Dcb, &[object, verb, "dev", name]);
    let mut settings = Vec::new();

    let mode = show("dcbx")?;
    if !mode.is_empty() {
        // With no flag at all, mlx5 leaves DCBX to the firmware.
        let flags = mode.split_whitespace().filter(|_| mode.contains("host"));
        settings.push(Setting::run("dcb dcbx", mode.trim(), command("dcbx", "set").with(flags)));
    }
    // On a ConnectX, the port trusts DSCP as long as there is a `dscp-prio` entry.
    for line in show("app")?.lines() {
        let Some((kind, entries)) = line.split_once(' ') else { continue };
        for entry in entries.split_whitespace() {
            let [add, delete] = ["add", "del"].map(|verb| command("app", verb).with([kind, entry]));
            let setting = Setting::run(format!("dcb app {kind} {entry}"), "", add);
            settings.push(setting.undone_by(delete).removable(true));
        }
    }
    for (object, groups) in DCB_OBJECTS {
        let text = show(object)?;
        for keywords in groups.iter().filter(|_| !text.is_empty()) {
            let mut words = Vec::new();
            for &keyword in *keywords {
                let value = match keyword {
                    "tc-bw" => ets_shares(&text).join(" "),
                    _ => dcb_value(&text, keyword).join(" "),
                };
                words.extend((!value.is_empty()).then(|| format!("{keyword} {value}")));
            }
            let value = words.join(" ");
            let set = command(object, "set").with(value.split_whitespace());
            settings.push(Setting::run(format!("dcb {object} ({})", keywords[0]), value, set));
        }
    }
    Ok(settings)
}

/// `tc` shows units after counts, as in `limit 1000p`, but takes bare numbers.
fn without_unit(word: &str) -> &str {
    word.strip_suffix(['p', 'b']).filter(|count| count.parse::<u64>().is_ok()).unwrap_or(word)
}

/// From a line such as `qdisc pfifo 5: root refcnt 2 limit 77p`.
fn qdisc(name: &str, line: &str) -> Option<Setting> {
    let words: Vec<_> = line.split_whitespace().filter(|&word| word != "offloaded").collect();
    let (kind, handle, place, options) = match words[..] {
        // The kernel creates the qdiscs with handle 0 by itself.
        ["qdisc", _, "0:", ..] => return None,
        ["qdisc", kind, handle, "root", "refcnt", _, ref options @ ..]
        | ["qdisc", kind, handle, "root", ref options @ ..] => {
            (kind, handle, "root".into(), options)
        }
        ["qdisc", kind, handle, "parent", parent, ref options @ ..] => {
            (kind, handle, format!("parent {parent}"), options)
        }
        _ => return None,
    };
    let title = format!("qdisc {kind} {handle} {place}");
    if !RESTORABLE_QDISCS.contains(&kind) {
        return Some(Setting::impossible(title));
    }
    let replace = Command::new(Tool::Tc, &["qdisc", "replace", "dev", name]);
    if ["clsact", "ingress"].contains(&kind) {
        return Some(Setting::run(title, "", replace.with([kind])));
    }
    let mut replace = replace.with(place.split(' ')).with(["handle", handle, kind]);
    if kind != "pfifo_fast" {
        replace = replace.with(options.iter().map(|option| without_unit(option)));
    }
    if kind == "fq_codel" && !options.contains(&"ecn") {
        replace = replace.with(["noecn"]);
    }
    Some(Setting::run(title, options.join(" "), replace))
}

pub fn qdiscs(name: &str) -> Result<Vec<Setting>> {
    let text = Tool::Tc.run(&["qdisc", "show", "dev", name])?;
    let mut settings: Vec<_> = text.lines().filter_map(|line| qdisc(name, line)).collect();
    let mut places = vec![vec!["root"], vec!["ingress"], vec!["egress"]];
    let handles = values_of(&text, "fq_codel").filter(|&handle| handle != "0:");
    places.extend(handles.map(|handle| vec!["parent", handle]));
    for place in places {
        if !Tool::Tc.query(&[&["filter", "show", "dev", name], &place[..]].concat())?.is_empty() {
            settings.push(Setting::impossible(format!("the tc filters on {name}")));
            break;
        }
    }
    Ok(settings)
}
