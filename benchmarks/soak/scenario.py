"""The soak's bundles, experts and inputs. An input, and all that should come of it, follow from its number."""

import random
from pathlib import Path
from typing import NamedTuple

from service.ledger.keys import Quota
from tests.kit.bundles import CLASSES, publish_team

PEOPLE, LARGE, PARTNER, LLM = EXPERTS = ("people", "large", "partner", "llm")
MODELS = ("default", LARGE)
# Sums of these are exact in floating point.
PRICES = {PEOPLE: 0.5, LARGE: 0.125, PARTNER: 0.25, LLM: 0.0625}
C0S = {PEOPLE: 0.04, LARGE: 0.02, PARTNER: 0.03, LLM: 0.01}
INPUT_PRICE, OUTPUT_PRICE = 20, 100  # For a million tokens.
OUTPUT_LIMIT, TIMEOUT_SECONDS = 200, 5
HARD_SHARE, AUDIT_RATE = 0.025, 0.002
_LONG_SHARE = 0.2  # Of the hard inputs, which come with a text of up to 15 kB.
POLICY = {"audit_rate": AUDIT_RATE, "max_experts": 2}


class _Shape(NamedTuple):
    body: bytes
    label: str
    is_hard: bool


def _shape(draw: random.Random, is_hard: bool) -> _Shape:
    """A language model is not sent the reference, so the last digits of a feature carry the input's number."""
    classes, chances = draw.sample(CLASSES, 3), (0.5, 0.3, 0.2) if is_hard else (0.98, 0.01, 0.01)
    features = dict(zip(classes, chances, strict=True)) | {name: draw.uniform(0.6, 0.97) for name in EXPERTS}
    fields = ",".join(f'"{name}":{value:.5f}' + "%09d" * (name == LLM) for name, value in features.items())
    text = "a long text " * draw.randrange(100, 1250) if is_hard and draw.random() < _LONG_SHARE else ""
    context = f',"context":{{"text":"{text}"}}' if text else ""
    return _Shape(f'{{"features":{{{fields}}},"reference":"%d"{context}}}'.encode(), classes[0], is_hard)


_draw = random.Random(0)
_SHAPES = [_shape(_draw, _draw.random() < HARD_SHARE) for _ in range(4001)]


def body(number: int) -> bytes:
    return _SHAPES[number % len(_SHAPES)].body % (number, number)


def number_of(features: dict[str, float]) -> int:
    return round(features[LLM] * 10**14) % 10**9


def model_label(number: int) -> str:
    """The large model's too."""
    return _SHAPES[number % len(_SHAPES)].label


def is_hard(number: int) -> bool:
    return _SHAPES[number % len(_SHAPES)].is_hard


def truth(number: int) -> str:
    return model_label(number) if number % 5 else CLASSES[number % 3]


def caps(requests: int) -> dict[str, int]:
    """In consultations, overall and for two experts, once so many requests are sent. Each is less than is wanted."""
    wanted = requests * (HARD_SHARE + AUDIT_RATE)
    return {"overall": round(0.8 * wanted), PARTNER: round(0.13 * wanted), PEOPLE: round(0.13 * wanted)}


def llm_cap(requests: int) -> float:
    """In money. It too is less than is wanted."""
    return 0.016 * requests * (HARD_SHARE + AUDIT_RATE)


def quota(requests: int) -> Quota:
    """The first client's. It runs out of consultations well before the end, and never reaches the other limits."""
    consultations = caps(requests)["overall"] // 8
    return Quota(inputs_per_minute=300_000, max_consultations=consultations, per="month", max_stored_bytes=2**40)


def as_policy(requests: int) -> dict[str, object]:
    counts, month = caps(requests), {"per": "month", "pace": "none"}
    return POLICY | {
        "max_consultations": {"count": counts["overall"]} | month,
        "experts": {
            PARTNER: {"max_consultations": {"count": counts[PARTNER]} | month},
            PEOPLE: {"max_spend": {"amount": counts[PEOPLE] * PRICES[PEOPLE]} | month},
            LLM: {"max_spend": {"amount": llm_cap(requests)} | month},
        },
    }


def prepare(folder: Path, mocks_port: int) -> None:
    """Writes models/, with two versions of each model, and experts.toml."""
    for name in MODELS * 2:
        publish_team(folder / "models", name, experts=EXPERTS)
    remote = f'timeout_seconds = {TIMEOUT_SECONDS}\nurl = "http://127.0.0.1:{mocks_port}'
    tokens = f"price_per_million = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}"
    settings = {
        PEOPLE: 'kind = "queue"',
        LARGE: f'kind = "model"\nmodel = "{LARGE}"',
        PARTNER: f'kind = "url"\n{remote}/predict"',
        LLM: f'kind = "llm"\n{remote}/v1"\nmodel = "mock"\n{tokens}\nadd = {{ max_tokens = {OUTPUT_LIMIT} }}',
    }
    tables = [f"[{name}]\nc0 = {C0S[name]}\nprice = {PRICES[name]}\n{text}\n" for name, text in settings.items()]
    (folder / "experts.toml").write_text("\n".join(tables))
