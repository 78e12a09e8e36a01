//! Tests as the JUnit XML that CI services read.

use crate::html::escape;

pub(crate) enum TestOutcome {
    Passed,
    Failed(String),
    /// It is not known whether it would pass.
    Error(String),
    Skipped(String),
}

pub(crate) struct TestCase {
    pub class: &'static str,
    pub name: String,
    pub ms: f64,
    /// Shown under a failure.
    pub text: String,
    pub outcome: TestOutcome,
}

impl TestCase {
    fn element(&self) -> Option<(&'static str, &str)> {
        match &self.outcome {
            TestOutcome::Passed => None,
            TestOutcome::Failed(message) => Some(("failure", message)),
            TestOutcome::Error(message) => Some(("error", message)),
            TestOutcome::Skipped(message) => Some(("skipped", message)),
        }
    }
}

pub(crate) fn document(suite: &str, ms: f64, cases: &[TestCase]) -> String {
    let with = |tag| cases.iter().filter(|case| case.element().is_some_and(|it| it.0 == tag)).count();
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\" \
         errors=\"{}\" skipped=\"{}\" time=\"{:.3}\">\n",
        cases.len(),
        with("failure"),
        with("error"),
        with("skipped"),
        ms / 1000.0
    );
    for case in cases {
        let inside = case.element().map_or_else(String::new, |(tag, message)| {
            format!("<{tag} message=\"{0}\">{0}\n{1}</{tag}>", escape(message), escape(&case.text))
        });
        let (class, name, seconds) = (case.class, escape(&case.name), case.ms / 1000.0);
        xml += &format!(
            "<testcase classname=\"{class}\" name=\"{name}\" time=\"{seconds:.6}\">{inside}</testcase>\n"
        );
    }
    // XML has no way to write these two.
    xml.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "</testsuite>\n</testsuites>\n"
}
