"""What the demo does on its first run. A later one finds the stages done, and keeps what the user has changed."""

import io
import textwrap
import time
from contextlib import redirect_stdout
from pathlib import Path

import httpx

from deferral.demo import scenario
from model_store.errors import DeferralError
from model_store.store import Store
from training import replay
from training.evaluation.comparison import StrategyComparison

_MODEL, _EXPERTS, _VERDICT = "demo", "simulated-reviewers.toml", "verdict.txt"
_TABLE, _TRAFFIC = "simulated-reviews.parquet", "traffic.parquet"
SAMPLE = "digit.png"
SERVICE_FLAGS = ("--store", "models", "--model", _MODEL, "--experts", _EXPERTS)

# The default of every command. `python -m benchmarks.demo_seeds` tries others.
_SEED = 0
# The cap is out of reach, so that the service decides on the test rows as the verdict did.
_POLICY = {
    "mistake_value": scenario.MONEY_A_MISTAKE,
    "audit_rate": 0.1,
    "max_spend": {"amount": 1000, "per": "day", "pace": "none"},
}
_ROWS_LEFT_WAITING = 40
_MINUTES_OF_TRAFFIC, _ROWS_A_MINUTE, _PAUSE_SECONDS = 30, 100, 60
_WIDTH = 100


def fit_once(folder: Path) -> str:
    """Fits the model if need be, and returns its verdict, which is written last and so marks a fit that ended."""
    if not (saved := folder / _VERDICT).exists():
        table, store = folder / _TABLE, Store(folder / "models")
        scenario.write_table(table, _SEED)
        (folder / _EXPERTS).write_text(scenario.experts_file())
        fitted = scenario.fit_model(table, store, _SEED)
        store.promote(_MODEL, fitted.publish(store, _MODEL).version)
        assert fitted.test is not None
        saved.write_text(_verdict(scenario.comparison(fitted), len(fitted.test)), encoding="utf-8")
    return saved.read_text(encoding="utf-8")


def fill_once(url: str, folder: Path) -> bool:
    """Fills an empty ledger only, since the same rows again would narrow its intervals falsely. Says whether it did."""
    afresh = f"To start afresh, delete {folder}."
    with httpx.Client(base_url=url, timeout=60) as http:
        if not (stats := http.get("/stats")).is_success:
            raise DeferralError(f"{stats.json()['detail']}. {afresh}")
        if stats.json()["requests"]:
            print(f"The ledger has decisions from an earlier run. {afresh}")
            return False
        http.patch("/policy", json=_POLICY).raise_for_status()
    replay.main(["--url", url, "--answer", "--truth", "--save-sample", str(folder / SAMPLE)])
    _replay_quietly("--url", url, "--split", "validation", "--limit", str(_ROWS_LEFT_WAITING))
    print(f"Sent {_ROWS_LEFT_WAITING} more digits, and left their cases for you to review.")
    print(f"Another {_ROWS_A_MINUTE} come in each of the next {_MINUTES_OF_TRAFFIC} minutes, for the console's charts.")
    return True


def keep_sending(url: str, folder: Path) -> None:
    """Sends more traffic each minute. If that fails, as once the user has made a key, the service must go on."""
    for minute in range(1, _MINUTES_OF_TRAFFIC + 1):
        time.sleep(_PAUSE_SECONDS)
        scenario.write_traffic(folder / _TRAFFIC, folder / _TABLE, _ROWS_A_MINUTE, _SEED + minute)
        try:
            _replay_quietly("--url", url, "--data", str(folder / _TRAFFIC), "--answer", "--truth")
        except SystemExit as ending:
            if not isinstance(ending.code, str):  # Ctrl-C.
                raise
            print(f"No more digits will be sent, after this {ending.code}", flush=True)
            return


def _replay_quietly(*flags: str) -> None:
    with redirect_stdout(io.StringIO()):  # The figures of so few rows would only mislead.
        replay.main(flags)


def _verdict(comparison: StrategyComparison, rows: int) -> str:
    """Returns the demo's result in words."""
    results, threshold = comparison.results, comparison.tuned["confidence_threshold"]
    rival, saving = results["confidence_threshold"].system_cost.value, results["confidence_threshold"].saving
    assert saving is not None
    reviewers = [
        f"  {name} is right on {each.on_low_digits:.0%} of the digits 0 to 4 and {each.on_high_digits:.0%} of 5 to 9,"
        f" and costs {each.c0:g} of a mistake."
        for name, each in scenario.REVIEWERS.items()
    ]
    labels = {
        "model_alone": "The model alone",
        "expert_alone": "The best reviewer alone",
        "confidence_threshold": "A tuned confidence threshold",
        "deferral": "Deferral",
    }
    table = [
        f"  {label:<30}{each.system_cost.value:>6.1f}{each.accuracy.value:>9.1f}%{each.deferral_rate:>9.1f}%"
        for name, label in labels.items()
        for each in [results[name]]
    ]
    outcome = (
        f"Against the threshold, Deferral saves {saving.value:.1f} per 100 (95% interval: {saving.low:.1f} to"
        f" {saving.high:.1f}), or {saving.value / rival:.0%} of its cost. The threshold's level and its reviewer,"
        f" {threshold.expert}, are the cheapest on the validation rows. It knows only when the model is unsure, while"
        " Deferral also learns whom to ask. With one reviewer who is equally good at everything, a threshold does"
        " about as well."
    )
    return "\n".join(
        [
            "A small model reads crooked handwritten digits, and may ask one of two simulated reviewers:",
            *reviewers,
            "",
            f"On {rows:,} held-out digits. The cost is mistakes plus reviews, per 100 digits.",
            f"  {'':<30}{'Cost':>6}{'Right':>10}{'Reviewed':>10}",
            *table,
            "",
            textwrap.fill(outcome, _WIDTH, break_on_hyphens=False),
        ]
    )
