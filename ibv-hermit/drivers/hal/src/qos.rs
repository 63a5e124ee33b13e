//! How an Ethernet port sorts traffic into priorities, and which of them are lossless.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

/// Which field of a packet gives its priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// That of the VLAN tag.
    Pcp,
    /// The upper six bits of IP's traffic class.
    Dscp,
}

/// A set of the priorities 0 to 7, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priorities(pub u8);

/// The priorities of some of the 64 DSCP values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DscpMap(pub [Option<u8>; 64]);

/// Changes to a port's settings. What is `None` stays as the port has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qos {
    /// The field that gives the priority.
    pub trust: Option<Trust>,
    /// The priorities with priority flow control.
    pub pfc: Option<Priorities>,
    /// A card gives each other DSCP an eighth of its value.
    pub dscp_priorities: Option<DscpMap>,
}

impl Qos {
    /// The trust that is asked for, or that priorities for the DSCP imply.
    pub fn wanted_trust(&self) -> Option<Trust> {
        self.trust.or(self.dscp_priorities.map(|_| Trust::Dscp))
    }
}

fn below(text: &str, limit: u8) -> Option<u8> {
    text.trim().parse().ok().filter(|&number| number < limit)
}

impl FromStr for Trust {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "pcp" => Ok(Self::Pcp),
            "dscp" => Ok(Self::Dscp),
            _ => Err("expected pcp or dscp"),
        }
    }
}

impl fmt::Display for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Pcp { "pcp" } else { "dscp" })
    }
}

impl Priorities {
    /// The priorities in the set, lowest first.
    pub fn each(self) -> impl Iterator<Item = u8> {
        (0..8).filter(move |priority| self.0 >> priority & 1 != 0)
    }
}

impl FromStr for Priorities {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A repeated number is refused, since it is probably mlnx_qos's list of eight switches.
        let add = |set: u8, word| Some(set | 1 << below(word, 8)?).filter(|&new| new != set);
        let set = if text == "none" { Some(0) } else { text.split(',').try_fold(0, add) };
        set.map(Self).ok_or("expected none, or priorities from 0 to 7, each once, such as 3 or 3,4")
    }
}

impl fmt::Display for Priorities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<String> = self.each().map(|priority| format!("{priority}")).collect();
        f.write_str(&if words.is_empty() { "none".into() } else { words.join(",") })
    }
}

impl FromStr for DscpMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let map = text.split(',').try_fold([None; 64], |mut map, pair| {
            let (dscp, priority) = pair.split_once(':')?;
            map[usize::from(below(dscp, 64)?)] = Some(below(priority, 8)?);
            Some(map)
        });
        map.map(Self)
            .ok_or("expected pairs of a DSCP up to 63 and a priority up to 7, such as 26:3,48:6")
    }
}

impl fmt::Display for DscpMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(dscp, priority): (usize, Option<u8>)| Some(format!("{dscp}:{}", priority?));
        let pairs: Vec<String> = self.0.into_iter().enumerate().filter_map(pair).collect();
        f.write_str(&pairs.join(","))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn lists_read_back_as_they_are_written_and_wrong_ones_are_refused() {
        assert_eq!("4, 3".parse(), Ok(Priorities(0b1_1000)));
        assert_eq!([0, 0x88].map(|set| Priorities(set).to_string()), ["none", "3,7"]);
        assert!(["", "8", "0,0,0,1,0,0,0,0"].iter().all(|it| it.parse::<Priorities>().is_err()));
        assert_eq!("48:6,26:3".parse::<DscpMap>().unwrap().to_string(), "26:3,48:6");
        assert!(["26", "64:1", "1:8"].iter().all(|it| it.parse::<DscpMap>().is_err()));
    }
}
