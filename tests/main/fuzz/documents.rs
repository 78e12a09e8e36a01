//! What comes as JSON.

use std::sync::Arc;

use afs::Advice;
use afs_blackboard::{Blackboard, Filter, ImportOptions};
use afs_core::{Draft, Engine, Evidence, LlmClient, Prompt, Reply, Result, async_trait};
use afs_llm::Squad;
use afs_recommend::{Advisor, Input, Options};
use afs_report::Report;

use super::{Mutator, fuzz, samples};

const PROPOSAL: &str = r#"{"setup": ["ANALYZE t"], "query": "SELECT '}'", "settings": {"jit": false, "geqo_effort": 3}, "reason": "why"}"#;

#[test]
fn a_proposal_that_is_read_proposes_something() {
    fuzz(&[PROPOSAL], Mutator::json, |json| {
        if let Ok(draft) = Draft::from_json(json) {
            assert!(!draft.setup.is_empty() || draft.query.is_some() || !draft.settings.is_empty());
        }
    });
}

struct Says(String);

#[async_trait]
impl LlmClient for Says {
    fn model(&self) -> &str {
        "scripted"
    }

    fn provider(&self) -> &str {
        "test"
    }

    async fn complete(&self, _: &Prompt) -> Result<Reply> {
        Ok(Reply::new(self.0.clone()))
    }
}

#[test]
fn a_model_s_reply_gives_two_proposals_at_most() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let proposals = |reply: &str| {
        let muster = Squad::default().model(Arc::new(Says(reply.to_owned()))).muster(Engine::PostgreSql);
        runtime.block_on(muster.agents()[0].propose(&Evidence::default(), &[])).unwrap_or_default()
    };
    let reply =
        format!("Say {{this}}.\n```json\n{{\"proposals\": [{PROPOSAL}, {PROPOSAL}, {PROPOSAL}]}}\n```");
    assert_eq!(proposals(&reply).len(), 2);
    fuzz(&[reply], Mutator::text, |reply| assert!(proposals(reply).len() <= 2));
}

#[test]
fn an_input_that_is_read_gives_a_result_with_a_report() {
    fuzz(&samples("examples", "recommend.json"), Mutator::json, |json| {
        if let Ok(input) = Input::from_json(json)
            && let Ok(advisor) = Advisor::new(&input, &Options::default())
        {
            let result = advisor.recommend();
            assert!(!Report::new(&result).unwrap().to_markdown().is_empty());
        }
    });
}

#[test]
fn a_result_that_is_read_has_a_report() {
    let mut results = samples("tests/stored", ".json");
    results.retain(|json| Report::from_json(json).is_ok());
    fuzz(&results, Mutator::json, |json| {
        let _ = Advice::from_json(json);
        if let Ok(report) = Report::from_json(json) {
            assert!(report.to_html().contains("</html>"));
            assert!(!report.redact(true).to_markdown().is_empty());
        }
    });
}

fn records() -> Vec<String> {
    let folder = "afs-blackboard/tests/fixtures";
    let mut records = samples(folder, ".json");
    records.extend(samples(folder, ".jsonl").join("\n").lines().map(str::to_owned));
    records
}

#[test]
fn importing_a_record_twice_adds_nothing() {
    let options = ImportOptions::new().engine("duckdb").benchmark("tpcds");
    fuzz(&records(), Mutator::json, |json| {
        let folder = tempfile::tempdir().unwrap();
        let (board, file) = (Blackboard::new(folder.path().join("board")), folder.path().join("in.json"));
        std::fs::write(&file, json).unwrap();
        if board.import(&[&file], &options).is_ok() {
            assert_eq!(board.import(&[&file], &options).unwrap().imported, 0);
        }
    });
}

#[test]
fn a_damaged_line_costs_a_blackboard_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let board = Blackboard::new(folder.path());
    let entries = samples("afs-blackboard/tests/fixtures", "entry.json");
    let mut sound: serde_json::Value = serde_json::from_str(&entries[0]).unwrap();
    (sound["id"], sound["base"]["query_id"]) = ("sound".into(), "sound".into());
    fuzz(&entries, Mutator::json, |line| {
        std::fs::write(folder.path().join("postgresql_shop.jsonl"), format!("{line}\n{sound}\n")).unwrap();
        match board.query(&Filter::new().query("sound")) {
            Ok(found) => assert_eq!(found.to_vec().unwrap().len(), 1),
            Err(error) => assert!(matches!(error, afs_blackboard::Error::NewerSchema(_)), "{error}"),
        }
        let _ = board.query(&Filter::new()).map(|all| all.to_vec());
        let _ = board.profile("postgresql");
        let _ = board.check();
    });
}
