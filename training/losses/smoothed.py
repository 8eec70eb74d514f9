"""Liu et al.'s losses (4), which spreads the cost over every class, and (10), which gives it to the likeliest."""

from torch import Tensor

from training.losses.bases import ASM, CE, OVA, BaseLoss
from training.losses.loss import Estimates, Loss, at_label, capped_ratio, inverted


class Smoothed(Loss):
    def __init__(self, base: BaseLoss, *, plus: bool) -> None:
        self.base, self.plus = base, plus
        self.one_vs_all, self.smooths_labels = base.one_vs_all, not plus

    def _value(self, g: Tensor, y: Tensor, e: Tensor, c: float) -> Tensor:
        psi = self.base.psi(g)
        smoothing = psi[:, :-1].amin(1) if self.plus else psi[:, :-1].sum(1)
        return at_label(psi, y) + c * (1 - e) * smoothing + (1 - c) * e * psi[:, -1]

    def _read_out(self, g: Tensor, c: float) -> Estimates:
        q = self.base.q(g)
        u = q[:, -1]
        j = 1 if self.plus else g.shape[1] - 1
        if self.base.shared_softmax:
            a = capped_ratio(u * (1 + j * c), (1 - c) * (1 - u) + j * c * u)
            xi = 1 + j * c * (1 - a) + (1 - c) * a
        else:
            a = capped_ratio(u * (1 + j * c), 1 - c + j * c * u)
            xi = 1 + j * c * (1 - a)
        return inverted(g, q, c, a=a, xi=xi, s=c * (1 - a))


SMOOTHED_ASM, SMOOTHED_ASM_PLUS = Smoothed(ASM, plus=False), Smoothed(ASM, plus=True)
SMOOTHED_CE, SMOOTHED_CE_PLUS = Smoothed(CE, plus=False), Smoothed(CE, plus=True)
SMOOTHED_OVA, SMOOTHED_OVA_PLUS = Smoothed(OVA, plus=False), Smoothed(OVA, plus=True)
