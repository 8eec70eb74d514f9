"""LightGBM's trees as a layer, which is exported as one of ONNX's operators."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

if TYPE_CHECKING:
    from lightgbm import Booster

_OPERATOR = "TreeEnsembleRegressor"
_PACKED = "packed"
_LARGEST = float(np.finfo(np.float32).max)


class TreeEnsemble(nn.Module):
    """The layer that adds the boosters' mean raw scores to `start`. With two classes, they are the second one's."""

    start: Tensor

    def __init__(self, boosters: Sequence["Booster"], start: NDArray[np.float64]) -> None:
        super().__init__()
        self._boosters = boosters
        self.register_buffer("start", torch.from_numpy(start).float())

    def forward(self, fields: Tensor) -> Tensor:
        classes = len(self.start)
        if torch.onnx.is_in_onnx_export():
            # torch would go through the long lists item by item in each of its passes, which takes many seconds.
            packed: dict[str, Any] = {_PACKED: json.dumps(_attributes(self._boosters, classes))}
            shape = fields.shape[0], classes
            return self.start + torch.onnx.ops.symbolic(
                f"ai.onnx.ml::{_OPERATOR}", [fields], packed, dtype=torch.float32, shape=shape, version=3
            )
        threads = torch.get_num_threads()
        each = [np.asarray(its.predict(fields.numpy(), raw_score=True, num_threads=threads)) for its in self._boosters]
        scores = torch.from_numpy(np.mean(each, 0)).float()
        return self.start + (scores if classes > 2 else nn.functional.pad(scores[:, None], (1, 0)))


def unpack_trees(model: onnx_ir.Model) -> None:
    """Gives each exported `TreeEnsemble` the attributes that its operator takes."""
    for node in model.graph:
        if node.op_type == _OPERATOR:
            attributes = json.loads(node.attributes.pop(_PACKED).as_string())
            node.attributes.update({each.name: each for each in onnx_ir.convenience.convert_attributes(attributes)})


def _attributes(boosters: Sequence["Booster"], classes: int) -> dict[str, Any]:
    found: dict[str, list[Any]] = defaultdict(list)

    def record(prefix: str, **values: object) -> None:
        for name, value in values.items():
            found[f"{prefix}_{name}"].append(value)

    trees = [each["tree_structure"] for booster in boosters for each in booster.dump_model()["tree_info"]]
    for number, tree in enumerate(trees):
        nodes = [tree]
        for place, node in enumerate(nodes):  # The list grows as it is read.
            mode, value, gap_is_true, true, false = "LEAF", 0.0, False, 0, 0
            if "leaf_value" in node:
                target = number % classes if classes > 2 else 1
                record("target", treeids=number, nodeids=place, ids=target, weights=node["leaf_value"] / len(boosters))
            else:
                true, false = (_place(node[side], nodes) for side in ("left_child", "right_child"))
                if node["decision_type"] == "<=":
                    mode, value, gap_is_true = "BRANCH_LEQ", _rounded_down(node["threshold"]), node["default_left"]
                    if node["missing_type"] == "None":  # LightGBM then reads a gap as 0.
                        gap_is_true = value >= 0
                else:  # A set of categories is a chain of tests, with the same left child.
                    first, _, others = str(node["threshold"]).partition("||")
                    mode, value = "BRANCH_EQ", float(first)
                    if others:
                        false = _place(node | {"threshold": others, "left_child": true, "right_child": false}, nodes)
            record("nodes", treeids=number, nodeids=place, featureids=node.get("split_feature", 0), modes=mode)
            record("nodes", values=value, missing_value_tracks_true=int(gap_is_true))
            record("nodes", truenodeids=true, falsenodeids=false)
    return {**found, "n_targets": classes}


def _place(child: dict[str, Any] | int, nodes: list[dict[str, Any]]) -> int:
    """Returns a child's number, after adding it to the nodes if it has none yet."""
    if isinstance(child, int):
        return child
    nodes.append(child)
    return len(nodes) - 1


def _rounded_down(split: float) -> float:
    """Returns the largest float32 that isn't over a split. The nearest one might be the next value in the data."""
    nearest = np.float32(min(max(split, -_LARGEST), _LARGEST))
    return float(nearest if float(nearest) <= split else np.nextafter(nearest, -np.inf))
