"""Language models: as Python functions, and through the command against a loopback server."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import REPOSITORY

import afs

RIDES = "CREATE TABLE ride AS SELECT g AS id, g % 5000 AS dock FROM generate_series(1, 100000) g; ANALYZE"
BY_DOCK = "SELECT id FROM ride WHERE dock = 7"
INDEX = json.dumps({"proposals": [{"setup": ["CREATE INDEX ON ride (dock)"]}]})
WORKLOAD = REPOSITORY / "examples/recommend.json"
KEY = "key-that-must-not-leak"


@pytest.fixture(scope="module")
def rides(database):
    return database(RIDES)


@pytest.fixture
def provider():
    """An OpenAI-compatible server that knows one model, and quotes the key when it turns down another."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append((self.headers["authorization"], body))
            usage = {"prompt_tokens": 100, "completion_tokens": 10}
            answer = {"choices": [{"message": {"content": INDEX}, "finish_reason": "stop"}], "usage": usage}
            known = body["model"] == "known"
            self.send_response(200 if known else 404)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps(answer if known else {"error": {"message": f"not for {KEY}"}}).encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


def test_any_callable_is_a_model(rides):
    def helpful(prompt):
        return INDEX if BY_DOCK in prompt.user else "no idea"

    def broken(prompt):
        raise RuntimeError("out of credit")

    result = afs.optimize(BY_DOCK, rides.url, kinds="none", models=[helpful, broken])
    assert (result.winner.authorship.model, result.winner.authorship.provider) == ("helpful", "python")
    assert "out of credit" in result.warnings[0]
    assert result.model_use[0].estimated


def test_the_command_asks_an_address_and_keeps_the_key_to_itself(rides, provider, command):
    url, requests = provider
    flags = ["--db", rides.url, "--kinds", "none", "--model", "known", "--model", "other", "--model-url", url]
    environment = os.environ | {"OPENAI_API_KEY": KEY}
    shown = command("optimize", "-", *flags, "--show-prompt", input=BY_DOCK, env=environment)
    assert "table public.ride" in shown.stdout
    assert not requests

    done = command("optimize", "-", *flags, "--json", input=BY_DOCK, env=environment)
    result = json.loads(done.stdout)
    assert result["winner"]["authorship"]["model"] == "known"
    assert result["model_use"][0]["output_tokens"] == 10 * result["model_use"][0]["requests"]
    assert "answered 404" in result["warnings"][0]
    assert requests[0][0] == f"Bearer {KEY}"
    kept = [path.read_text() for path in Path(".afs").rglob("*.json*")]
    assert len(kept) == 2
    assert all(KEY not in text for text in [done.stdout, done.stderr, *kept])


def test_a_missing_key_is_named_before_the_database_is_touched(provider, command, tmp_path):
    flags = ["--db", f"host={tmp_path}", "--model", "anthropic::any", "--model-url", provider[0]]
    done = command("optimize", "-", *flags, input=BY_DOCK, env=os.environ | {"ANTHROPIC_API_KEY": ""})
    assert done.returncode == 2
    assert "ANTHROPIC_API_KEY is not set" in done.stderr
    with pytest.raises(afs.InputError, match="GEMINI_API_KEY"):
        afs.optimize(BY_DOCK, f"host={tmp_path}", models=afs.Model("gemini::any", provider[0], key=""))


def test_commentary_is_marked_and_changes_no_figure(command):
    plain = afs.recommend(WORKLOAD)
    first = plain.recommendations[0].recommendation_id
    asked = []

    def silent(prompt):
        return ""

    def reviewer(prompt):
        asked.append(prompt)
        return "Here: " + json.dumps({"analysis": "One theme.", "insights": {first: "Do it first."}})

    result = afs.recommend(WORKLOAD, models=[silent, reviewer])
    assert result.llm_analysis == "In reviewer's words, not checked: One theme."
    assert result.recommendations[0].llm_insights.endswith("not checked: Do it first.")
    assert result.notes[-1] == "silent gave no commentary: its reply is empty"
    assert [it.cost_analysis for it in result.recommendations] == [
        it.cost_analysis for it in plain.recommendations
    ]
    assert asked == [afs.synthesis_prompt(plain)]
    assert asked[0].user in command("recommend", WORKLOAD, "--show-prompt").stdout
