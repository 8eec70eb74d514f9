"""Records a release's bundles of each input kind, a database with chains, and what that release decided with them.

The tests make the same calls to today's code, and compare.
"""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np

from tests.kit.bundles import CLASSES, picture, publish_text, row
from tests.kit.server import Server, inherited
from tests.kit.teams import review
from tests.releases.databases import dump

EXPERTS = '[junior]\nkind = "queue"\nc0 = 0.01\nprice = 1\n\n[senior]\nkind = "queue"\nc0 = 0.12\nprice = 5\n'
INPUTS = {
    "default": [picture(0.96), picture(0.4, label=1), picture(0.7, label=2, size=(9, 6))],
    "rows": [row(0.96), row(0.4, label=1), row(0.7, 0.75, label=2)],
    "text": [{"text": " ".join(["cat"] * words)} for words in (1, 4, 20)],
    "scores": [
        {"scores": dict(zip(CLASSES, scores, strict=True)), "features": {"region": region}}
        for scores, region in [((0.98, 0.01, 0.01), "north"), ((0.3, 0.4, 0.3), "south"), ((0.1, 0.3, 0.6), "unseen")]
    ],
    "team": [
        {"features": {"size": size, "region": region}}
        for size, region in [(-3, "north"), (0.5, "north"), (1, "south"), (1.6, "unseen"), (None, "south"), (6, None)]
    ],
}
_DOUBTFUL = INPUTS["team"][1]
_DECIDED = ("status", "label", "answered_by", "reason", "model", "gain", "gains", "threshold", "truncated", "cost")


def decide(service, folder, model):
    """Returns what a bundle in folder/models decides for its fixed inputs. `service` is a kind of test server."""
    with service(folder, *flags(folder, model), "--database", f"sqlite:///{folder}/decide-{model}.db") as server:
        return [_outcome(server.predict(each)) for each in INPUTS[model]]


def flags(folder, model):
    """Returns the flags that serve a bundle, and writes the experts file of the team's."""
    if model != "team":
        return ["--model", model]
    (folder / "experts.toml").write_text(EXPERTS)
    return ["--model", model, "--experts", folder / "experts.toml"]


def finish_chains(server):
    """Answers the open cases of the recorded chains, and returns how every decision ended, with the bill."""
    review(server, "junior", "fox")
    review(server, "senior", "cat")
    review(server, "senior", "dog")
    decisions = server.get("/decisions")["decisions"]
    return {"decisions": [_outcome(each) for each in decisions], "money": server.get("/stats")["money"]}


def record(release, folder):
    """Adds to a release's folder, which already has the bundles `default` and `rows`."""
    shutil.copytree(release / "models", folder / "models")
    publish_text(folder / "models", "text")
    _fit(folder)
    decided = {model: decide(Server, folder, model) for model in INPUTS}
    database = f"sqlite:///{folder}/chains.db"
    service = Server(folder, *flags(folder, "team"), "--database", database)
    with service as server:
        _start_chains(server)
        stored = {path: server.get(path) for path in ("/decisions", "/stats")}
    shutil.copy(folder / "chains.db", release)
    dump(database, release / "chains.sql")
    with service as server:
        finished = finish_chains(server)
    for model in ("text", "scores", "team"):
        shutil.copytree(folder / "models" / model, release / "models" / model, copy_function=shutil.copyfile)
    for name, document in [("decided", decided), ("chains", {"stored": stored, "finished": finished})]:
        (release / f"{name}.json").write_text(json.dumps(document, indent=1) + "\n")


def _start_chains(server):
    """Leaves three decisions: one that both experts answered, one that waits for its second, and one for its first."""
    server.set_policy(max_experts=2, combine=True, experts={"senior": {"c0": 0.2}})  # So the junior goes first.
    for _ in range(3):
        server.predict(_DOUBTFUL)
    review(server, "junior", "fox")
    review(server, "senior", "dog")
    review(server, "junior", "fox")


def _outcome(decision):
    """Returns a decision without its ids and times."""
    steps = [
        {name: each[name] for name in ("expert", "status", "label", "money")} for each in decision["consultations"]
    ]
    return {name: decision[name] for name in _DECIDED if name in decision} | {"consultations": steps}


def _fit(folder):
    """Fits `scores` and `team` with the real command, so that they have all that a user's bundles have."""
    random, count = np.random.default_rng(0), 600
    truth = random.integers(3, size=count)

    def answers(accuracy):
        return np.take(
            CLASSES, np.where(random.random(count) < accuracy, truth, (truth + random.integers(1, 3, count)) % 3)
        )

    shared = {"label": np.take(CLASSES, truth), "region": random.choice(["north", "south"], count)}
    odds = np.exp(2 * np.eye(3)[truth] + random.normal(size=(count, 3)))
    scores = {f"score:{name}": (odds[:, index] / odds.sum(1)).round(4) for index, name in enumerate(CLASSES)}
    team = {"size": random.normal(truth, 0.6).round(2), "expert:junior": answers(0.85), "expert:senior": answers(0.97)}
    for name, columns, options in [
        ("scores", scores | {"expert": answers(0.9)}, ["--base", "scores"]),
        ("team", team, ["--arch", "linear", "--costs", '{"fox": {"cat": 2}}']),
    ]:
        table = shared | columns
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
        command = [sys.executable, "-m", "training.fit", "--data", f"{name}.csv", "--name", name, "--folds", "1"]
        environment = inherited() | {"DEFERRAL_CACHE": str(folder / "cache")}
        subprocess.run([*command, *options], cwd=folder, env=environment, check=True)
