//! The checks' outcomes as JUnit XML, which CI systems read.

use hermit_perftest_outputs::JUNIT_START;
use quick_xml::escape::escape;

use super::Outcome;

/// A guest may print control characters, which XML cannot hold even when they are escaped.
fn text(raw: &str) -> String {
    let is_forbidden =
        |it: char| it.is_control() && it != '\n' || matches!(it, '\u{fffe}' | '\u{ffff}');
    escape(raw.replace(is_forbidden, "\u{fffd}")).into()
}

pub fn render(outcomes: &[Outcome]) -> String {
    let case = |Outcome { name, time, failure }: &Outcome| {
        let failure = failure.as_deref().map(|failure| {
            let message = text(failure.lines().next().unwrap_or_default());
            format!("<failure message=\"{message}\">{}</failure>", text(failure))
        });
        format!(
            "<testcase classname=\"smoke\" name=\"{}\" time=\"{:.3}\">{}</testcase>\n",
            text(name),
            time.as_secs_f64(),
            failure.unwrap_or_default()
        )
    };
    format!(
        "{JUNIT_START}\n<testsuite name=\"smoke\" tests=\"{}\" failures=\"{}\" errors=\"0\" time=\"{:.3}\">\n\
         {}</testsuite>\n</testsuites>\n",
        outcomes.len(),
        outcomes.iter().filter(|it| it.failure.is_some()).count(),
        outcomes.iter().map(|it| it.time.as_secs_f64()).sum::<f64>(),
        outcomes.iter().map(case).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_words_stay_text() {
        let failure = Some("\"a\" <b> & \x1b[0m\n]]>".into());
        let xml = render(&[Outcome { name: "x".into(), time: Default::default(), failure }]);
        let line = "&quot;a&quot; &lt;b&gt; &amp; \u{fffd}[0m";
        assert!(
            xml.contains(&format!("<failure message=\"{line}\">{line}\n]]&gt;</failure>")),
            "{xml}"
        );
        assert!(xml.contains("tests=\"1\" failures=\"1\""));
    }
}
