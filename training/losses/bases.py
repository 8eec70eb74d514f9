"""The three base losses. Each maps logits to Ψ and to its probabilities q, all [N, K+1] with deferral last."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus


class BaseLoss(NamedTuple):
    psi: Callable[[Tensor], Tensor]
    q: Callable[[Tensor], Tensor]
    # Whether deferral takes its probability from the classes, which changes the read-out.
    shared_softmax: bool = False
    one_vs_all: bool = False


def _ova_psi(g: Tensor) -> Tensor:
    return torch.cat([softplus(g).sum(1, keepdim=True) - g[:, :-1], -g[:, -1:]], 1)


def _asm_psi(g: Tensor) -> Tensor:
    d = _defer_margin(g)
    return torch.cat([-g[:, :-1].log_softmax(1) + softplus(d), -d], 1)


def _asm_q(g: Tensor) -> Tensor:
    return torch.cat([g[:, :-1].softmax(1), _defer_margin(g).sigmoid()], 1)


def _defer_margin(g: Tensor) -> Tensor:
    """Returns the defer logit less the logsumexp of every class logit but the largest."""
    classes = g[:, :-1]
    largest = torch.arange(classes.shape[1], device=g.device) == classes.argmax(1, keepdim=True)
    # Subtracting the largest from a sum would lose all precision, and onnxruntime's logsumexp underflows beside −inf.
    return g[:, -1:] - classes.masked_fill(largest, torch.finfo(g.dtype).min).logsumexp(1, keepdim=True)


CE = BaseLoss(psi=lambda g: -g.log_softmax(1), q=lambda g: g.softmax(1), shared_softmax=True)
OVA = BaseLoss(psi=_ova_psi, q=torch.sigmoid, one_vs_all=True)
ASM = BaseLoss(psi=_asm_psi, q=_asm_q)
