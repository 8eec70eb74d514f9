"""The layer that takes a row's fields out of what its spec encodes."""

import torch
from torch import Tensor, nn

from model_store.inputs import RowSpec


class RowFields(nn.Module):
    """The layer from encoded rows, as float32, to float32 [N, fields] with NaN for a gap. It undoes `packed`."""

    scales: Tensor

    def __init__(self, spec: RowSpec) -> None:
        super().__init__()
        self.start, self.width = spec.text.shape[0] if spec.text else 0, len(spec.fields)
        # By IEEE 754's exponent, of which the last marks NaN. A table is exact on any device, which a power isn't.
        scales = [2.0 ** (max(exponent, 1) - 150) for exponent in range(255)] + [torch.nan]
        self.register_buffer("scales", torch.tensor(scales), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        if not self.start:
            return rows
        middle = self.start + self.width
        return rows[:, self.start : middle] * self.scales[rows[:, middle:].long()]
