import asyncio
import functools
import json
import time
import zlib

import numpy as np
import pytest

from model_store.errors import DeferralError
from model_store.store import Store
from tests.kit.chat import anthropic_failure, completion, failure, google_failure, upstream_failure
from tests.kit.peer import Peer
from training import evaluate, fit
from training.data import NOT_ASKED, OUTSIDE, DataOptions, load_dataset
from training.data.experts import with_expert


def sign(call):
    features = json.loads(json.loads(call.body)["messages"][1]["content"])["features"]
    return completion("High." if float(features["x"]) > 0 else "low")


@pytest.fixture
def peer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFERRAL_CACHE", "cache")
    monkeypatch.setattr("model_store.remote.client._FIRST_BACKOFF_SECONDS", 0.001)
    rows = [f"{x:.7f},{'high' if x > 0.3 else 'low'}" for x in np.random.default_rng(0).normal(size=200)]
    (tmp_path / "data.csv").write_text("\n".join(["x,label", *rows]))
    with Peer(sign) as peer:
        (tmp_path / "experts.toml").write_text(
            f'[gpt]\nkind = "llm"\nurl = "{peer.url}"\nmodel = "m"\nconcurrency = 4\nprice = 0.01\n'
            '[people]\nkind = "queue"'
        )
        yield peer


def asked(name="gpt", **given):
    options = DataOptions(data="data.csv", experts="experts.toml", **given)
    return with_expert(load_dataset(options), name, options, Store("models"), "cpu")[0]


def test_it_asks_from_inside_a_running_loop_as_in_a_notebook(peer):
    async def cell():
        return asked(max_calls=5)

    assert (asyncio.run(cell()).answers != NOT_ASKED).sum() == 5


def test_a_sample_is_asked_about_once_after_an_estimate(peer, capsys):
    first = asked(max_calls=50)
    assert (first.experts, len(peer.calls), (first.answers != NOT_ASKED).sum()) == (("gpt",), 50, 50)
    assert "about 50 rows, which should cost about 0.5 in money" in capsys.readouterr().err
    assert ((asked(max_calls=50).answers == first.answers).all(), len(peer.calls)) == (True, 50)
    whole = asked()
    highs = [float(row["x"]) > 0 for row in whole.inputs.raw(range(200))]
    assert ((whole.answers[:, 0] == whole.classes.index("high")).tolist(), len(peer.calls)) == (highs, 200)


@pytest.mark.parametrize(
    ("response", "cause", "most"),
    [
        (failure(429, "insufficient_quota"), "quota", 4),
        (google_failure(400, "API key not valid.", reason="API_KEY_INVALID"), "API_KEY_INVALID.*key", 4),
        (anthropic_failure(400, "invalid_request_error", "Your credit balance is too low."), "credit", 4),
        (failure(500, "down"), "500", 18 * 7),
    ],
)
def test_it_stops_when_the_expert_keeps_failing_and_a_rerun_resumes(peer, response, cause, most):
    peer.respond = lambda call: sign(call) if call in peer.calls[:30] else response
    with pytest.raises(DeferralError, match=f"stopped asking gpt: .*{cause}"):
        asked()
    assert len(peer.calls) <= 34 + most
    peer.respond, peer.calls[:] = sign, []
    assert ((asked().answers >= 0).all(), len(peer.calls)) == (True, 170)


def answering_all_but(peer, share, response):
    peer.respond = lambda call: response if zlib.crc32(call.body) % 100 < 100 * share else sign(call)


def test_rows_that_are_refused_stop_a_fit_only_while_no_row_has_an_answer(peer):
    answering_all_but(peer, 1, refusal := failure(400, "content_filter", param="prompt"))
    with pytest.raises(DeferralError, match="its filter refused"):
        asked()
    answering_all_but(peer, 0.15, refusal)
    first, second = ((asked().answers == NOT_ASKED).sum() for _ in range(2))
    assert 15 < first == second < 45


def test_a_failure_under_status_200_is_neither_kept_nor_billed(peer, capsys):
    answering_all_but(peer, 0.3, upstream_failure())
    answers = asked().answers
    missing = (answers == NOT_ASKED).sum()
    assert (40 < missing < 80, (answers == OUTSIDE).sum()) == (True, 0)
    assert f"{200 - missing} answers (0 unusable) for {(200 - missing) / 100:.4g}." in capsys.readouterr().err
    peer.respond, peer.calls[:] = sign, []
    assert ((asked().answers >= 0).all(), len(peer.calls)) == (True, missing)


def test_what_0_2_0_kept_as_no_answer_is_asked_again_since_it_may_have_been_an_outage(peer, tmp_path):
    asked(max_calls=5)
    (kept,) = (tmp_path / "cache" / "answers").iterdir()
    kept.write_text(kept.read_text().replace('"low"', "null", 1))
    assert ((asked(max_calls=5).answers >= 0).sum(), len(peer.calls)) == (5, 6)


def test_a_brief_overload_is_waited_out(peer, monkeypatch):
    monkeypatch.setattr("model_store.remote.client._FIRST_BACKOFF_SECONDS", 0.05)
    ends = functools.cache(lambda: time.monotonic() + 0.5)
    peer.respond = lambda call: failure(503, "overloaded") if time.monotonic() < ends() else sign(call)
    assert (asked().answers >= 0).all()


def test_an_answer_that_is_no_class_is_wrong_and_not_bought_again(peer, capsys):
    peer.respond = lambda call: completion("wolf")
    for _ in range(2):
        assert ((asked(max_calls=5).answers == OUTSIDE).sum(), len(peer.calls)) == (5, 5)
        assert "5 of gpt's answers name no class" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "cause"), [("other", "it has gpt, people"), ("people", "url or llm")])
def test_an_expert_that_cannot_be_asked_is_named(peer, name, cause):
    with pytest.raises(DeferralError, match=cause):
        asked(name)


@pytest.mark.slow
def test_a_fit_asks_and_its_evaluation_spends_nothing(peer, tmp_path):
    flags = "--data data.csv --expert gpt --experts experts.toml --max-calls 150 --arch linear --epochs 2 --folds 1"
    fit.main([*flags.split(), "--store", "models"])
    evaluate.main(["--store", "models", "--html", "report.html"])
    assert (Store("models").open("default").manifest.experts, len(peer.calls)) == (("gpt",), 150)
    assert json.loads((tmp_path / "report.json").read_text())["rows"]["test_answered"] > 20


def test_a_log_with_no_truth_still_measures_agreement_when_its_expert_is_named(peer, tmp_path):
    (data := tmp_path / "data.csv").write_text(data.read_text().replace("x,label", "x,expert:gpt"))
    assert (asked().labels_are_answers, len(peer.calls)) == (True, 0)
