import json
import math
import re
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import pytest
import yaml

from model_store.manifest import HeldOut
from service.learning.rounds import Learner
from tests.kit import chats
from tests.kit.bundles import publish_team, team_row
from tests.kit.in_process import InProcess
from tests.kit.peer import Peer
from tests.kit.programs import require_program
from tests.kit.provider import MockProvider
from tests.kit.server import ForkedServer, eventually

ROOT = Path(__file__).parents[2]
RULES_FILE, STORIES_FILE = ROOT / "deploy/prometheus/rules.yml", Path(__file__).with_name("rule_stories.yml")
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}
QUERIES = {
    (panel["title"], target["legendFormat"].removeprefix("v{{model_version}} ")): target["expr"]
    for panel in json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    for target in panel.get("targets", [])
}
# The junior is a URL, and is asked first. The senior is a queue, which takes over when that fails.
EASY, HARD = team_row(0.96, 0.02, 0.02), team_row(0.4, 0.3, 0.3, junior=0.95, senior=0.9)


def promtool(*arguments):
    result = subprocess.run([require_program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_are_valid_and_behave_as_in_their_stories():
    promtool("check", "rules", "--lint-fatal", RULES_FILE)
    promtool("test", "rules", STORIES_FILE)


def test_every_alert_is_shown_both_quiet_and_firing_and_is_documented():
    stories = {story["name"]: story["promql_expr_test"] for story in yaml.safe_load(STORIES_FILE.read_text())["tests"]}
    for alert in ALERTS:
        shown = {tuple(sample["labels"] for sample in moment["exp_samples"]) for moment in stories[alert]}
        assert shown == {(), (f'{{alertname="{alert}"}}',)}
    page = (ROOT / "docs/how-to/monitor.md").read_text()
    assert set(re.findall(r"^\| `(Deferral\w+)`", page, re.MULTILINE)) == ALERTS


@contextmanager
def prometheus(program, folder, replicas):
    """Gives a function from a query to its values, now or `at` a moment."""
    config, log = folder / "prometheus.yml", folder / "prometheus.log"
    targets = [f"127.0.0.1:{replica.port}" for replica in replicas]
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES_FILE)],
        "scrape_configs": [{"job_name": "deferral", "static_configs": [{"targets": targets}]}],
    }
    config.write_text(yaml.safe_dump(settings))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'series'}", "--web.listen-address=127.0.0.1:0"]
    with log.open("w") as output, subprocess.Popen([program, *flags], stderr=output) as process:
        try:
            eventually(lambda: process.poll() is not None or "Server is ready" in log.read_text(), 60)
            assert process.poll() is None, log.read_text()
            address = eventually(lambda: re.search(r'"Listening on".* address=(\S+)', log.read_text()))[1]
            with httpx.Client(base_url=f"http://{address}/api/v1", timeout=60, trust_env=False) as http:

                def query(expression, at=None):
                    filled = expression.replace("$__rate_interval", "5m").replace("$__range", "1h")
                    reply = http.get("/query", params={"query": filled, "time": at}).raise_for_status()
                    return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

                yield query
        finally:
            process.kill()


def await_scrapes(query, replicas=2):
    """Returns `query`, fixed at a moment that has every replica's present state.

    Live answers move: rate() extrapolates from the last scrape, and one that times out hides the replica's series.
    """
    (now,) = query("vector(time())")
    # The state is a second old, so that a subquery's steps see it too.
    present = f"count(timestamp(deferral_c0 offset 1s) > {now} + 1 and deferral_c0)"

    def settled():
        # No scrape from before this moment is still on its way.
        return [at for at in query("min(timestamp(up))") if query(present, at) == [replicas]]

    return partial(query, at=eventually(settled, 60)[0])


def send_traffic(first, second, expert):
    """Unequal between the replicas, and it leaves most deferrals pending, as a long queue does."""
    for decision in [first.predict(content) for content in [EASY] * 70 + [HARD] * 6]:
        truth = {"label": "dog" if decision["decision"] == "defer" else "cat"}
        first.http.put(f"/decisions/{decision['id']}/truth", json=truth).raise_for_status()
    expert.respond = lambda call: (500, {})
    for content in [EASY] * 20 + [HARD] * 24:
        second.predict(content)
    first.review("cat")
    assert first.http.post("/predict", content=b"not a picture").status_code == 422


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Two replicas on one database, with two experts, scraped before, during and after their traffic."""
    program, folder = require_program("prometheus"), tmp_path_factory.mktemp("monitoring")
    figures = {"model_accuracy": 0.9, "expert_accuracy": 0.9, "deferral_rate": 0.2, "system_cost": {}}
    publish_team(folder / "models", held_out=HeldOut(rows=500, gain_percentiles=[0.2] * 101, **figures))
    with Peer(lambda call: (200, {"label": "dog"})) as expert:
        team = f'[junior]\nkind = "url"\nurl = "{expert.url}"\n[senior]\nkind = "queue"\nprice = 2\n'
        (folder / "experts.toml").write_text(team)
        flags = ["--database", f"sqlite:///{folder}/ledger.db", "--experts", folder / "experts.toml"]
        with (
            ForkedServer(folder, *flags) as first,
            ForkedServer(folder, *flags, "--max-cases", 20) as second,
            prometheus(program, folder, [first, second]) as query,
        ):
            cap = {"count": 1000, "per": "month", "pace": "none"}
            first.set_policy(price=0.25, max_deferral_rate=0.9, max_consultations=cap)
            first.set_policy(experts={"senior": {"max_consultations": cap | {"count": 50}}})
            await_scrapes(query)
            send_traffic(first, second, expert)
            settled = await_scrapes(query)
            yield SimpleNamespace(query=settled, live=query, stats=first.get("/stats"), now=first.get("/stats/now"))


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    """A proxy under a goal, with the truth. The model says cat, and is right unless it is unsure."""
    program, folder = require_program("prometheus"), tmp_path_factory.mktemp("goal")
    chats.teach(folder / "models")
    truths = {chats.EASY: "cat", chats.HARD: "dog"}
    with (
        MockProvider(truths.get) as provider,
        patch.object(Learner, "step"),
        InProcess(folder, "--upstream", provider.base_url, "--goal", "agreement=0.8") as server,
        prometheus(program, folder, [server]) as query,
    ):
        server.set_policy(price=0.25)
        for text, count in [(chats.EASY, 200), (chats.HARD, 100)]:
            ids = [chats.ask(server, chats.chat(text)).headers["deferral-id"] for _ in range(count)]
            server.post("/decisions/truth", truths=[{"id": each, "label": truths[text]} for each in ids])
        eventually(lambda: query("deferral_c0"), 60)  # A rate needs a sample from before the relay.
        chats.ask(server, chats.chat(system="Another prompt."))
        yield SimpleNamespace(query=await_scrapes(query, 1), stats=server.get("/stats"), now=server.get("/stats/now"))


def test_every_panel_has_data(watched, steered):
    values = {name: watched.query(expression) + steered.query(expression) for name, expression in QUERIES.items()}
    assert [name for name, found in values.items() if not any(map(math.isfinite, found))] == []
    zero = {name for name, found in values.items() if not any(value > 0 for value in found)}
    quiet = {
        ("Alerts firing", "Alerts firing"),
        ("Queue", "undelivered webhooks"),
        ("Learning", "failed rounds in a row"),
    }
    assert zero <= quiet | {name for name in QUERIES if name[0] == "System cost saved"}


def test_the_goal_the_final_labels_and_the_savings_are_the_services(steered):
    stats, goal = steered.stats, steered.now["goal"]
    savings, labels = stats["savings"], "Labels that callers got"
    wanted = {("Goal", name): goal[name] for name in ("target", "estimate", "low", "high")}
    wanted["Consultations saved", "consultations"] = savings["consultations"]
    for title, name, prefix, estimate in [
        (labels, "accuracy", "accuracy, ", stats["accuracy"]["final"]),
        (labels, "agreement", "agreement, ", stats["agreement"]["final"]),
        ("Money saved", "money", "", savings["money"]),
        ("System cost saved", "against the model", "model, ", savings["cost_against_model"]),
        ("System cost saved", "against the expert", "expert, ", savings["cost_against_expert"]),
    ]:
        wanted |= {(title, name): estimate["value"]} | {(title, prefix + end): estimate[end] for end in ("low", "high")}
    for name, value in wanted.items():
        assert steered.query(QUERIES[name]) == [pytest.approx(value)], name
    assert steered.query(f'deferral_goal_state{{state="{goal["state"]}", cause="{goal["cause"] or ""}"}}') == [1]
    assert steered.query("sum(deferral_goal_state)") == [1]


def test_the_rules_read_only_metrics_that_the_service_has(watched, steered):
    selectors = {each for rule in RULES for each in re.findall(r"(?<![:\w])deferral_\w+\{.*?\}", rule["expr"])}
    assert selectors
    assert {selector for selector in selectors if not watched.query(selector) + steered.query(selector)} == set()


def test_the_deferral_rate_is_the_ledgers(watched):
    recorded = "job:deferral_deferred_per_request:ratio_rate5m"
    # rate() extrapolates each replica from its own last scrape, so their weights are equal only in time.
    ledgers = [pytest.approx(watched.stats["deferral_rate"], rel=0.02)]
    for expression in (QUERIES["Deferred", "Deferred"], QUERIES["Deferral rate", "deferred"], recorded):
        eventually(lambda expression=expression: watched.live(expression) == ledgers, 60)


def test_the_cost_is_the_ledgers_while_most_deferrals_are_pending(watched):
    stats, query = watched.stats, watched.query
    assert stats["pending"] > stats["deferred"] / 2
    expected = [pytest.approx(stats["system_cost"]["expected"])]
    consultation = 100 * 0.1 * (stats["deferred"] - stats["fallbacks"]) / stats["requests"]
    (drawn_consultation,), (drawn_error,) = (
        query(QUERIES["Expected system cost per 100 requests", kind]) for kind in ("consultation", "error")
    )
    assert drawn_consultation == pytest.approx(consultation)
    assert [drawn_consultation + drawn_error] == expected
    assert query(QUERIES["System cost", "System cost"]) == expected
    eventually(lambda: watched.live("sum(job_kind:deferral_system_cost:ratio_delta5m)") == expected)


def test_what_both_replicas_read_from_the_ledger_counts_once(watched):
    stats, now, cost = watched.stats, watched.now, "Realised and expected system cost"
    for name, value in {
        (cost, "expected"): stats["system_cost"]["expected"],
        (cost, "realised"): stats["system_cost"]["realized"]["value"],
        (cost, "low"): stats["system_cost"]["realized"]["low"],
        (cost, "high"): stats["system_cost"]["realized"]["high"],
        ("c0 and threshold", "threshold"): now["threshold"],
        ("Budget", "used"): now["budget"]["used"],
        ("Queue", "open cases"): now["queue"]["open"],
        ("Drift", "distance"): now["drift"]["distance"],
        ("Drift", "limit"): now["drift"]["limit"],
    }.items():
        assert watched.query(QUERIES[name]) == [pytest.approx(value)], name


def test_each_experts_figures_are_the_ledgers(watched):
    junior, senior = (watched.stats["experts"][name] for name in ("junior", "senior"))
    assert (junior["consultations"], junior["failed"], senior["consultations"], senior["pending"]) == (6, 24, 1, 19)

    def drawn(title, expert, query=watched.query):
        only = f'and on (expert) deferral_expert_paused{{expert="{expert}"}}'
        return query(f"({QUERIES[title, '{{expert}}']}) {only}")

    assert drawn("Open cases, by team", "senior") == [19]
    assert drawn("Own cap used", "senior") == [20 / 50]
    assert drawn("Accuracy when asked", "junior") == [junior["accuracy"]["value"]]
    # These were all counted by one replica, so rate() extrapolates them alike.
    assert drawn("Share of consultations", "junior") == [pytest.approx(6 / 7)]
    (cheap,), (dear,) = (drawn("Money an hour, by expert", name) for name in ("junior", "senior"))
    assert cheap / dear == pytest.approx(junior["spent"] / senior["spent"])
    eventually(lambda: drawn("Ended with no answer", "junior", watched.live) == [pytest.approx(24 / 30, rel=0.02)], 60)
