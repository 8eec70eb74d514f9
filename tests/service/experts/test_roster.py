import pytest

from tests.kit.bundles import publish_team, team_row
from tests.kit.server import StartError

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture
def start(serve, store, tmp_path):
    publish_team(store, "team")

    def run(text, *flags, **options):
        (tmp_path / "experts.toml").write_text(text)
        return serve("--model", "team", "--experts", tmp_path / "experts.toml", *flags, **options)

    return run


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[junior]\nkind = "queue"\nc0 = 0,1', "not valid TOML.*line 3"),
        ("", "names no expert"),
        ('kind = "queue"', r"under an expert's \[NAME\]"),
        ('[junior]\nkind = "person"', r"\[junior\]: kind must be one of queue, none, model, url"),
        ('[junior]\nkind = "queue"\nc0 = -1', r"\[junior\]: c0: "),
        ('[junior]\nkind = "queue"\nprize = 1', r"\[junior\]: prize: it is unknown; this kind takes c0, price"),
        ('[junior]\nkind = "url"', r"\[junior\]: url: Field required"),
        ('[junior]\nkind = "url"\nurl = "localhost"', r"\[junior\]: .*not a valid URL"),
        ('[junior]\nkind = "url"\nurl = "http://localhost"\nkey_variable = "UNSET_KEY"', r"\[junior\]: key_variable"),
        ('[junior]\nkind = "queue"\n[Junior]\nkind = "queue"', r"\[Junior\]: it is there twice"),
        ('[intern]\nkind = "queue"', "expert named 'intern', but on 'junior', 'senior'"),
    ],
)
def test_a_bad_file_is_refused_with_the_line_or_name_at_fault(start, text, cause):
    with pytest.raises(StartError, match=cause):
        start(text)


def test_a_restart_with_the_same_values_in_the_file_keeps_a_later_change(start):
    server = start('[junior]\nkind = "queue"\nc0 = 0.05')
    server.set_policy(experts={"junior": None})
    server.stop()
    server = start('[junior]\nkind = "queue"\nc0 = 0.05\n[senior]\nkind = "none"\nprice = 3')
    experts = server.get("/stats/now")["experts"]
    assert [(each["c0"], each["price"]) for each in experts.values()] == [(0.1, 0), (0.1, 3)]
    assert "the c0 of junior is 0.1" in server.log


def test_a_value_that_is_edited_in_the_file_makes_a_new_version_and_is_billed(start):
    def restarted(values):
        server = start(f'[junior]\nkind = "none"\n{values}')
        policy, (asked,) = server.get("/policy"), server.predict(team_row())["consultations"]
        server.stop()
        return policy["version"], asked["money"], asked["c0"]

    assert restarted("price = 0.4\nc0 = 0.05") == (1, 0.4, 0.05)
    assert restarted("price = 4\nc0 = 0.05") == (2, 4, 0.05)
    server = start('[junior]\nkind = "none"\nprice = 4\nc0 = 0.05')
    assert server.get("/policy")["changed_by"] == "the experts file"
    server.set_policy(experts={"junior": {"price": 7}})
    server.stop()
    assert restarted("price = 4\nc0 = 0.02") == (4, 7, 0.02)
    assert restarted("price = 5") == (5, 5, 0.1)


def test_any_header_may_take_its_key_from_a_variable(start, peer, monkeypatch):
    table = f'[senior]\nkind = "url"\nurl = "{peer.url}"\nheader = "api-key: ${{ONE}}\\nX-Gateway: Bearer ${{TWO}}"'
    monkeypatch.setenv("ONE", "SECRET")
    with pytest.raises(StartError, match="in a header must name an environment variable"):
        start(table)
    monkeypatch.setenv("TWO", "OTHER")
    start(table).predict(team_row())
    assert peer.calls[0].headers.items() >= {"api-key": "SECRET", "x-gateway": "Bearer OTHER"}.items()


def test_a_key_comes_from_its_variable_and_the_flags_header_stays_with_the_flag(start, peer, monkeypatch):
    monkeypatch.setenv("PARTNER_KEY", "SECRET")
    table = f'[senior]\nkind = "url"\nurl = "{peer.url}"\nkey_variable = "PARTNER_KEY"'
    start(table, "--expert-header", "X-Other: OTHER").predict(team_row())
    assert (peer.calls[0].headers["authorization"], "x-other" in peer.calls[0].headers) == ("Bearer SECRET", False)


def test_with_no_file_each_fitted_expert_gets_a_queue(serve, store):
    publish_team(store, "team")
    assert serve("--model", "team").get("/model")["experts"] == {"junior": "queue", "senior": "queue"}


def test_one_expert_may_have_any_name(serve, tmp_path):
    (tmp_path / "one.toml").write_text('[people]\nkind = "queue"')
    assert serve("--experts", tmp_path / "one.toml").get("/model")["expert"] == {"kind": "queue", "name": "people"}


def test_a_name_in_another_case_is_the_same_expert_to_the_policy(start):
    server = start('[junior]\nkind = "queue"')
    server.set_policy(experts={"junior": {"paused": True}})
    server.stop()
    assert start('[Junior]\nkind = "queue"').predict(team_row())["reason"] == "expert_paused"
