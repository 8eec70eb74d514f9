"""How much a quicker model may lose."""

import numpy as np
import pytest

from training.fitting.fast.allowance import ALLOWANCE, Losses, is_allowed, most_rows_allowed


def losses(rows, expected=0.0, worse=0, better=0, cost=0.0):
    """`worse` and `better` count the rows on which only one of the models is right."""
    observed = np.zeros((rows, 2))
    observed[:worse, 0], observed[worse : worse + better, 0] = 1, -1
    observed[:, 1] = cost
    return Losses(np.tile([expected, cost], (rows, 1)), observed)


@pytest.mark.parametrize(
    ("found", "allowed"),
    [
        (losses(1_000, expected=0.002, worse=8, better=4), True),
        (losses(1_000, expected=0.003, worse=8, better=4), False),  # Within half a point, with no room for new rows.
        (losses(1_000, expected=0.001, worse=6), False),  # The count itself is over.
        (losses(100_000, expected=0.02, worse=3_000, better=2_700), True),  # So many rows can be trusted.
        (losses(100, expected=0.02), False),  # So few can't, though none differs.
        (losses(1_000, cost=0.006), False),  # The same labels, deferred less well.
    ],
)
def test_a_loss_is_allowed_only_by_a_cautious_estimate(found, allowed):
    assert is_allowed(found) == allowed


@pytest.mark.parametrize("seed", range(10))
def test_a_first_stage_keeps_the_longest_run_of_rows_that_is_allowed(seed):
    random, rows = np.random.default_rng(seed), 300
    doubt = np.linspace(0, 1, rows)[:, None] ** 4
    first = Losses(0.3 * doubt * random.random((rows, 2)), 1.0 * (random.random((rows, 2)) < 0.2 * doubt))
    full = Losses(0.001 * random.random((rows, 2)), np.zeros((rows, 2)))

    def allowed(kept):
        return is_allowed(
            Losses(*(np.vstack([one[:kept], other[kept:]]) for one, other in zip(first, full, strict=True)))
        )

    kept = most_rows_allowed(first, full, ALLOWANCE)
    assert 0 < kept < rows
    assert allowed(kept)
    assert not any(map(allowed, range(kept + 1, rows + 1)))
