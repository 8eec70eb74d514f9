"""The short list for each kind of input. A candidate is only some flags of `deferral fit`."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from model_store.errors import DeferralError
from model_store.flags import flag_name
from model_store.inputs import RowSpec
from training.config import FitConfig
from training.data import Dataset
from training.data.splits import random_rows
from training.fitting.cross_fitting import FEWEST_GROUPS, FOLDS
from training.fitting.row_division import has_answers
from training.input_kinds import TRAINING_KINDS
from training.networks import is_pretrained, short_name

# After each kind's default. Of these two for English, the first is the better at sentiment and the second at topics.
LARGER_FOR_TEXTS = ("hf:intfloat/e5-base-v2", "hf:sentence-transformers/all-mpnet-base-v2")
MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LARGER_FOR_IMAGES = "hf:facebook/dinov2-base"
_SMALL_SIDE = 112
_TEXTS_SAMPLED = 500
_FEWEST_FOR_FOLDS = 25
_FOREIGN_SHARE = 0.2
# On a larger table the network learns what the kernel would, in less time, and there may be time only for the trees.
_MOST_ROWS_OF_SMALL_TABLE = 10_000
# A network that is fine-tuned can be judged only on the validation rows, and then so must all the others be.
_FEWEST_TO_JUDGE_FINE_TUNING = 500


class Candidate(NamedTuple):
    name: str
    flags: Mapping[str, Any]
    required: bool = False  # Whether it is fitted whatever the time.

    def config(self, given: FitConfig) -> FitConfig:
        own = {name: getattr(given, name) for name in given.model_fields_set - {"time_limit", "max_latency_ms"}}
        return type(given)(**own | dict(self.flags))

    def with_flags(self, **flags: Any) -> "Candidate":
        return self._replace(flags={**self.flags, **flags})

    def on_sample(self, max_rows: int | None) -> "Candidate":
        """Returns the candidate with --max-rows, unless it has no encoder and so is quick on all the rows."""
        return self.with_flags(max_rows=max_rows) if max_rows and is_pretrained(self.flags.get("arch", "")) else self

    @property
    def command_line(self) -> str:
        words = []
        for name, value in self.flags.items():
            values = () if value is True else value if isinstance(value, list | tuple) else [value]
            words += [flag_name(name), *map(str, values)]
        return shlex.join(words)


def short_list(config: FitConfig, dataset: Dataset) -> list[Candidate]:
    """Returns the candidates in the order in which they are worth their time. The first is the one to fall back on."""
    spec = dataset.inputs.default_spec()
    if spec.kind == "image":
        found = _for_images(config)
    elif isinstance(spec, RowSpec) and not spec.has_text:
        if config.freeze:
            raise DeferralError("--freeze needs a pretrained network, and a table with no text gets none")
        found = _for_tables(dataset)
    else:
        found = _for_texts(dataset, with_fields=isinstance(spec, RowSpec) and bool(spec.fields))
    if has_answers(dataset):
        arch = found[0].flags.get("arch")
        flags = {"arch": arch or "mlp"} | ({"freeze": True} if arch else {}) | _loss_flags("asm_plus", config)
        found.insert(1, Candidate(f"{short_name(arch) if arch else 'network'}, asm_plus", flags, required=True))
    groups = len(np.unique(dataset.groups[np.union1d(dataset.rows("train"), dataset.rows("validation"))]))
    if config.folds is None and config.cross_fits_by_default and _FEWEST_FOR_FOLDS <= groups < FEWEST_GROUPS:
        return [each.with_flags(folds=FOLDS) for each in found]  # A handful of validation rows would choose by luck.
    return found


def pairing(larger: Candidate) -> Candidate:
    """Returns the candidate with both larger text encoders in the place of its one."""
    both = _blend("+".join(reversed(LARGER_FOR_TEXTS)), larger.flags["head"])  # E5's prefix must come second.
    return both._replace(flags={**larger.flags, **both.flags})


def for_refits(candidate: Candidate, dataset: Dataset) -> Candidate:
    """Returns the candidate for rounds of learning. Over an encoder, its heads are the quick ones, best first."""
    if not (candidate.flags.get("arch") and "head" in candidate.flags):
        return candidate
    spec = dataset.inputs.default_spec()
    beside = ("ngrams",) * (spec.kind != "image") + ("trees",) * (isinstance(spec, RowSpec) and bool(spec.fields))
    return candidate.with_flags(head=("means", "neighbours", "kernel", *beside))


def fine_tuning(config: FitConfig, dataset: Dataset, best: Candidate, *, on_gpu: bool) -> list[Candidate]:
    """Returns the candidate that fine-tunes the best frozen encoder, or none where it couldn't pay."""
    arch, too_slow = best.flags.get("arch", ""), dataset.inputs.kind == "image" and not on_gpu
    if not arch.startswith("hf:") or config.freeze or config.cross_fitted or too_slow:
        return []
    if len(dataset.rows("validation")) < _FEWEST_TO_JUDGE_FINE_TUNING:
        return []
    size = {name: value for name, value in best.flags.items() if name == "image_size"}
    return [Candidate(f"{short_name(arch)}, fine-tuned", {"arch": arch, **size, **_loss_flags("plain", config)})]


def _loss_flags(loss: str, config: FitConfig) -> dict[str, Any]:
    # A loss has no room for a consultation that costs as much as a mistake, as it may under --costs.
    return {"loss": loss, "train_c0": 0} if config.c0 >= 1 else {"loss": loss}


def _for_tables(dataset: Dataset) -> list[Candidate]:
    linear, blend = Candidate("linear", {"head": ("linear",)}, required=True), "blend with trees"
    if len(dataset.rows("train")) <= _MOST_ROWS_OF_SMALL_TABLE:
        return [linear, Candidate(blend, {"head": ("linear", "kernel", "network", "trees")})]
    return [
        linear,
        Candidate("trees", {"head": ("trees",)}),
        Candidate(blend, {"head": ("linear", "network", "trees")}),
    ]


def _for_images(config: FitConfig) -> list[Candidate]:
    small, heads = TRAINING_KINDS["image"].default_arch, ("linear", "kernel", "neighbours")
    usual = _blend(small, heads)._replace(required=True)
    quick = Candidate(f"{short_name(small)} at {_SMALL_SIDE} px", {**usual.flags, "image_size": _SMALL_SIDE})
    return [usual, _blend(LARGER_FOR_IMAGES, heads), *([] if config.image_size else [quick])]


def _for_texts(dataset: Dataset, *, with_fields: bool) -> list[Candidate]:
    heads = ("linear", "kernel", "neighbours", "ngrams", "names", *(("trees",) if with_fields else ()))
    alone = ("ngrams", "linear", "trees") if with_fields else ("ngrams",)
    first = MULTILINGUAL if _seems_foreign(dataset) else TRAINING_KINDS["text"].default_arch
    return [
        _blend(first, heads)._replace(required=True),
        Candidate("n-grams, no encoder", {"head": alone}, required=True),
        *(_blend(arch, heads) for arch in LARGER_FOR_TEXTS),
    ]


def _blend(arch: str, heads: tuple[str, ...]) -> Candidate:
    return Candidate(f"{short_name(arch)}, blend", {"arch": arch, "head": heads})


def _seems_foreign(dataset: Dataset) -> bool:
    """Returns whether many texts have a letter that English lacks."""
    rows = random_rows(dataset.rows("train"), _TEXTS_SAMPLED)
    spec, raws = dataset.inputs.default_spec(), dataset.inputs.raw(rows)
    texts = map(spec.text_of, raws) if isinstance(spec, RowSpec) else raws
    foreign = sum(any(each.isalpha() and not each.isascii() for each in text) for text in texts)
    return foreign > _FOREIGN_SHARE * len(rows)
