"""What every rule offers."""

from torch import Tensor, nn

from training.estimates import Estimates
from training.sample import Sample


class Rule(nn.Module):
    """Turns the loss's read-out into the raw estimates. This one keeps the read-out as it is."""

    def fit(self, sample: Sample, read_out: Estimates) -> Estimates:
        """Returns the sample's estimates as they would be for unseen rows, since calibration learns from them next."""
        return self.forward(sample.embeddings, read_out)

    def forward(self, embeddings: Tensor, read_out: Estimates) -> Estimates:
        return read_out
