//! A comparison as one web page that needs no other file.

use super::comparison::{Comparison, Figure, show};

const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:62em;margin:2em auto;padding:0 1em}\
    table{border-collapse:collapse}td,th{padding:.3em .8em;text-align:right;border-bottom:1px solid #ddd}\
    td:first-child,th:first-child{text-align:left}dt{font-weight:600;float:left;width:6em}\
    figure{display:inline-block;margin:.6em 2em .6em 0}svg text{font-size:13px}.error{color:#b00}";
const COLOURS: [&str; 3] = ["#555", "#1f6fb2", "#7db4e0"];
const LABEL_WIDTH: f64 = 100.0;
const BAR_WIDTH: f64 = 260.0;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn elements<T: AsRef<str>>(tag: &str, texts: impl IntoIterator<Item = T>) -> String {
    texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text.as_ref()))).collect()
}

fn bars(comparison: &Comparison, command: &str, figure: &Figure) -> String {
    let medians: Vec<_> =
        (0..figure.runs.len()).map(|system| figure.median(system).unwrap_or(0.0)).collect();
    let longest = medians.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |(index, median): (usize, &f64)| {
        let (top, width, name) =
            (22 * index, BAR_WIDTH * median / longest, escape(&comparison.systems[index].name));
        let (baseline, colour) = (top + 14, COLOURS[(index + 1) % medians.len()]);
        format!(
            r#"<text y="{baseline}">{name}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{width:.1}" height="18" fill="{colour}"/><text x="{:.1}" y="{baseline}">{}</text>"#,
            LABEL_WIDTH + width + 6.0,
            show(*median)
        )
    };
    format!(
        r#"<figure>{}<svg width="430" height="{}" role="img">{}</svg></figure>"#,
        elements("figcaption", [format!("{command}: {}", figure.label())]),
        22 * medians.len(),
        medians.iter().enumerate().map(bar).collect::<String>()
    )
}

pub fn render(comparison: &Comparison) -> String {
    let (mut rows, mut plots) = (
        format!("<tr><th></th><th></th>{}</tr>", elements("th", comparison.headings())),
        String::new(),
    );
    for test in &comparison.tests {
        for figure in &test.figures {
            rows += &format!(
                "<tr>{}</tr>\n",
                elements(
                    "td",
                    [test.command.clone(), figure.label()].into_iter().chain(figure.cells())
                )
            );
            plots += &bars(comparison, &test.command, figure);
        }
    }
    let conditions = comparison
        .conditions
        .iter()
        .map(|condition| elements("dt", [condition.name]) + &elements("dd", [&condition.value]));
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>RDMA: Hermit and Linux</title><style>{STYLE}</style>\n\
         <h1>RDMA: Hermit and Linux</h1><div class=\"error\">{}</div>\n<table>{rows}</table>\n{}\n{plots}\n<h2>Conditions</h2><dl>{}</dl></html>\n",
        elements("p", comparison.error.iter().map(|error| format!("Incomplete: {error}"))),
        elements("p", &comparison.caveats),
        conditions.collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use ibv_hermit::platform::IdlePolicy;

    use super::*;
    use crate::compare::comparison::{System, Test};
    use crate::compare::table::{Quantity, Reading};
    use crate::pair::Os;

    #[test]
    fn the_users_text_stays_text() {
        let systems = [Os::Hermit, Os::Linux].map(|os| System::new(os, IdlePolicy::Spin)).into();
        let mut comparison = Comparison::new(systems, vec![("Host", "<b>".into())], Vec::new());
        comparison.tests.push(Test::new("ib_write_bw -d '<script>&'".into()));
        comparison.record(
            0,
            0,
            Reading { size: 2, quantity: Quantity::Bandwidth, unit: "MiB/s", value: 1.5 },
        );
        let page = render(&comparison);
        assert!(
            page.contains("-d '&lt;script&gt;&amp;'") && page.contains("<td>1.50</td>"),
            "{page}"
        );
        assert!(!page.contains("<script>") && !page.contains("<b>"), "{page}");
    }
}
