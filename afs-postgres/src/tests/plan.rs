//! Plans that no sound server would send.

use crate::plan::parse;

const PLAN: &str = r#"[{"Plan": {"Node Type": "Sort", "Sort Key": ["a"], "Plan Rows": 9, "Actual Rows": 9,
    "Actual Loops": 1, "Actual Total Time": 2.5, "Workers": [{"Sort Space Type": "Disk", "Sort Space Used": 7}],
    "Plans": [{"Node Type": "Seq Scan", "Relation Name": "é", "Shared Hit Blocks": 3}]},
    "Triggers": [{"Trigger Name": "t", "Calls": 1}], "JIT": {"Timing": {"Total": 1}}}]"#;

#[test]
fn a_damaged_plan_is_read_or_refused() {
    let whole = parse(PLAN).unwrap();
    assert_eq!((whole.root.children.len(), whole.root.spilled_kb), (1, Some(7)));
    for (at, _) in PLAN.char_indices() {
        assert!(parse(&PLAN[..at]).is_err());
    }
    // Each field in turn gets a value of another kind, and its own goes to a field that nothing reads.
    for (at, _) in PLAN.match_indices(':') {
        for value in ["null", "[]", "[[]]", "{}", "-1", "1e999", "\"\""] {
            let damaged = format!("{}: {value}, \"moved\"{}", &PLAN[..at], &PLAN[at..]);
            assert!(parse(&damaged).ok().is_none_or(|plan| plan.root.children.len() <= 1), "{damaged}");
        }
    }
}
