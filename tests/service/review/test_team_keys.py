"""A reviewer's key may name a team, which the service may not have."""

import pytest

from tests.kit.bundles import publish_team, team_row
from tests.kit.forked import run_module

pytestmark = pytest.mark.databases("sqlite")


def test_a_key_for_a_misspelt_team_is_warned_of_and_told_the_teams(serve, store, database, tmp_path):
    publish_team(store, "team")
    (tmp_path / "experts.toml").write_text('[junior]\nkind = "queue"\n[senior]\nkind = "queue"')
    server = serve("--model", "team", "--experts", tmp_path / "experts.toml")
    server.predict(team_row(junior=0.99, senior=0.5))
    case = server.post("/reviews/claim", reviewer="bob")["id"]
    held = [server.get("/reviews/queue", reviewer="bob", expert=team)["held"] for team in ("junior", "senior")]
    assert held == [[case], []]

    right, wrong = (
        run_module("service.keys", "create", "bob", "--role", "reviewer", "--expert", team, "--database", database)
        for team in ("Senior", "senoir")
    )
    assert "no record" not in right.stderr
    assert "no record of 'senoir', only of junior, senior" in wrong.stderr
    problem = server.http.post("/reviews/claim", headers={"authorization": f"Bearer {wrong.stdout.strip()}"}).json()
    assert (problem["status"], problem["reason"]) == (422, "unknown_team")
    assert problem["detail"] == "no team is named 'senoir'; those with a queue are: junior, senior"
