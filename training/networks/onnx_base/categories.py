"""The words that a classifier knows for each of its columns of text."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from model_store.errors import DeferralError
from model_store.spelling import fold
from training.networks.onnx_base.file import OnnxFile, cpu_session, running
from training.networks.onnx_graphs import graphs_in

_WORD_LISTS = ("cats_strings", "keys_strings", "classes_strings")
_READ_FREE_TEXT = ("StringNormalizer", "StringSplit", "Tokenizer", "TfIdfVectorizer")
# What scikit-learn's converter calls an encoder's category for empty cells.
_GAP_WORDS = ("", "nan", "None")


@dataclass(frozen=True)
class Vocabulary:
    """A column's categories and its word for a gap, in the graph's own spelling."""

    known: tuple[str, ...]
    gap: str


def vocabularies(file: OnnxFile) -> dict[tuple[str, int], Vocabulary]:
    """Returns each text column's vocabulary, by its input and its position in that.

    Each column is sent a word of its own, to see which encoders that reaches.
    """
    texts = [each for each in file.inputs if each.used and each.type == TensorProto.STRING]
    if not texts:
        return {}
    model = deepcopy(file.model)
    graph = model.graph
    if any(node.op_type in _READ_FREE_TEXT for node in graph.node):
        raise DeferralError(f"{file.path} reads free text; only numbers and categories can be wrapped")
    allow_unseen(graph)
    encoders = [(node, words) for node in graph.node if (words := _words(node))]
    # An imputer flags its word for a gap with an encoder of that one word.
    flags = {node.input[0] for node in graph.node if node.op_type == "Cast" and node.attribute[0].i == TensorProto.BOOL}
    watched = list(dict.fromkeys(node.input[0] for node, _ in encoders))
    graph.output.extend(map(helper.make_empty_tensor_value_info, watched))
    fed = {each.name: np.zeros([size or 1 for size in each.shape], each.dtype) for each in file.inputs}
    for each in file.inputs:
        if each.type == TensorProto.STRING:
            fed[each.name].flat[:] = [f"<{each.name} {position}>" for position in range(fed[each.name].size)]
    with running(file.path):
        arrived = dict(zip(watched, cpu_session(model).run(watched, fed), strict=True)) if watched else {}

    found = {}
    for each in texts:
        for position, marker in enumerate(fed[each.name].flat):
            met = [(node, words) for node, words in encoders if marker in arrived[node.input[0]].ravel().tolist()]
            known = list(dict.fromkeys(word for _, words in met for word in words))
            imputed = [words[0] for node, words in met if len(words) == 1 and node.output[0] in flags]
            gap = next((word for word in (*imputed, *_GAP_WORDS) if word in known), "")
            found[each.name, position] = Vocabulary(_distinct(file, each.name, known), gap)
        if not any(words.known for (name, _), words in found.items() if name == each.name):
            raise DeferralError(f"{file.path} takes text in {each.name!r}, but lists no categories for it")
    return found


def allow_unseen(graph: onnx.GraphProto) -> None:
    """Makes each encoder give zeros for an unseen category, since raising would fail every request in the batch."""
    for node in (node for each in graphs_in(graph) for node in each.node if node.op_type == "OneHotEncoder"):
        for attribute in node.attribute:
            if attribute.name == "zeros":
                attribute.i = 1


def _words(node: onnx.NodeProto) -> list[str]:
    return [word.decode() for each in node.attribute if each.name in _WORD_LISTS for word in each.strings]


def _distinct(file: OnnxFile, name: str, words: list[str]) -> tuple[str, ...]:
    by_key: dict[str, str] = {}
    for word in filter(fold, words):
        if (other := by_key.setdefault(fold(word), word)) != word:
            raise DeferralError(
                f"{file.path} tells {other!r} from {word!r} in {name!r}, and a bundle reads them as one category;"
                " fit the classifier again with one spelling"
            )
    return tuple(by_key.values())
