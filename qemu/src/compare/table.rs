//! Reads perftest's result table, which both systems print alike.

use serde::Serialize;

/// What a column measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    MedianLatency,
    P99Latency,
    MeanLatency,
    Bandwidth,
    MessageRate,
}

impl Quantity {
    pub const ALL: [Self; 5] = [
        Self::MedianLatency,
        Self::P99Latency,
        Self::MeanLatency,
        Self::Bandwidth,
        Self::MessageRate,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MedianLatency => "median latency",
            Self::P99Latency => "p99 latency",
            Self::MeanLatency => "mean latency",
            Self::Bandwidth => "bandwidth",
            Self::MessageRate => "message rate",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub size: u64,
    pub quantity: Quantity,
    pub unit: &'static str,
    pub value: f64,
}

/// A column's position, its meaning, its unit, and the factor to that unit.
type Column = (usize, Quantity, &'static str, f64);

fn columns(heading: &str) -> &'static [Column] {
    const RATE: Column = (4, Quantity::MessageRate, "msg/s", 1e6);
    match heading {
        _ if heading.contains("t_typical") => {
            &[(4, Quantity::MedianLatency, "us", 1.0), (7, Quantity::P99Latency, "us", 1.0)]
        }
        _ if heading.contains("t_avg") => &[(2, Quantity::MeanLatency, "us", 1.0)],
        _ if heading.contains("Gb/sec") => &[(3, Quantity::Bandwidth, "Gb/s", 1.0), RATE],
        _ => &[(3, Quantity::Bandwidth, "MiB/s", 1.0), RATE],
    }
}

pub fn read_rows(lines: &[String]) -> Vec<Reading> {
    let (mut table, mut readings): (&[Column], _) = (&[], Vec::new());
    for line in lines {
        if line.trim_start().starts_with("#bytes") {
            table = columns(line);
        }
        let Ok(numbers) = line.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()
        else {
            continue;
        };
        readings.extend(table.iter().filter_map(|&(position, quantity, unit, factor)| {
            let value = numbers.get(position).filter(|value| value.is_finite())? * factor;
            Some(Reading { size: numbers[0] as u64, quantity, unit, value })
        }));
    }
    readings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(u64, Quantity, f64)> {
        let lines: Vec<_> = text.lines().map(String::from).collect();
        read_rows(&lines)
            .iter()
            .map(|reading| (reading.size, reading.quantity, reading.value))
            .collect()
    }

    #[test]
    fn stock_tables_are_read() {
        let latency = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
            t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n \
            2       5          1531.67        7206.40      2781.23  \t       2790.00     \t1249.00\t\t7100.40 \t\t7206.40\n\
            -------\n Exact, 2 B, 4 half round trips";
        assert_eq!(
            read(latency),
            [(2, Quantity::MedianLatency, 2781.23), (2, Quantity::P99Latency, 7100.40)]
        );
        let bandwidth = " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n \
            2500       5                0.58               0.41   \t\t   0.000173\n\n";
        assert_eq!(
            read(bandwidth),
            [(2500, Quantity::Bandwidth, 0.41), (2500, Quantity::MessageRate, 173.0)]
        );
    }
}
