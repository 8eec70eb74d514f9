import pytest


@pytest.fixture(scope="module", autouse=True)
def _untimed():
    """Gives each model the time that a real one of its kind would take, where tiny ones all take none."""
    from training.networks.first_stages import WordVectors

    def latency_ms(fitted, _rows, threads=0):
        if isinstance(fitted.network.backbone, WordVectors):
            return 0.1
        is_first_stage = not fitted.config.fast
        return (1 if is_first_stage else 10 * max(1, len(fitted.config.head))) / (
            1 + (fitted.config.precision == "int8")
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("training.fitting.choosing.judging.latency_ms", latency_ms)
        patch.setattr("training.trainer.recipes._FEWEST_STEPS", 40)
        patch.setattr("training.fitting.cross_fitting.FOLDS", 2)
        yield
