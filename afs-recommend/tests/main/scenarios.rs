//! Precision and recall on the labelled scenarios.

use crate::sketch;

#[test]
fn precision_and_recall_are_over_ninety_percent() {
    let (mut right, mut false_alarms, mut missed, mut scenarios) = (0.0, Vec::new(), Vec::new(), 0);
    for scenario in include_str!("../fixtures/scenarios.txt").split("\n== ").skip(1) {
        let (title, body) = scenario.split_once('\n').unwrap();
        let [engine, hours, label, pattern, ..] = title.split([' ', ':']).collect::<Vec<_>>()[..] else {
            panic!("cannot read {title:?}")
        };
        let result = sketch::run(&sketch::json(engine, hours.parse().unwrap(), body));
        let found = result.patterns.iter().any(|found| found.pattern_type.name() == pattern);
        match (label == "found", found) {
            (true, true) => right += 1.0,
            (true, false) => missed.push(title),
            (false, true) => false_alarms.push(title),
            (false, false) => {}
        }
        scenarios += 1;
        // A near miss must be turned down for its meaning, not because its SQL was skipped.
        assert_eq!(result.skipped, [], "{title}");
    }
    let (precision, recall) =
        (right / (right + false_alarms.len() as f64), right / (right + missed.len() as f64));
    println!(
        "{scenarios} scenarios: precision {precision:.3}, recall {recall:.3}\nfalse alarms {false_alarms:#?}\nmissed {missed:#?}"
    );
    assert!(scenarios >= 40 && precision > 0.9 && recall > 0.9);
}
