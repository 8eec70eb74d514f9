"""python on_jevstiller.py STREAM.npz OUT.npz: replays a stream of requests through Jevstiller, as a library.

Run it with a Python that has requirements.txt installed. It imports nothing of ours, and uses no network.

STREAM has `texts` [N], unit `embeddings` [N, D], the teacher's `answers` [N] as indices into `classes` [K], and `seed`.
OUT gets `labels` [N], the class index that each caller got, and `called` [N], whether the teacher was asked.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jevstiller import Config, Jevstiller, Task, TeacherOutput
from numpy.typing import NDArray

# Jevstiller's defaults suit a long stream: its first student serves after about 3,800 requests. These settings were
# chosen for the fewest calls on 4,080 Banking77 requests at a target of 95%, on seeds from 100 up. Its confidence
# stays at 95%, and every student still has to pass its bound.
TUNED: dict[str, Any] = {
    # Start after about 500 requests, and calibrate on most of them. Later, only audits can calibrate, while every
    # deferred request trains. Fewer calibration rows force a stricter threshold; more delay the start.
    "min_train_samples": 100,
    "min_calib_samples": 300,
    "calib_fraction": 0.7,
    "min_samples_per_class": 0,
    # Refit about as often as it checks for new answers, which is every 100 requests.
    "min_new_samples": 75,
    # A candidate is judged on its calibration rows and at least one fresh audit, so get that audit at once.
    "shadow_min_samples": 1,
    "audit_rate_shadow": 1.0,
    # Spend the whole budget of disagreements. The default holds back 15% of it, which cost 4 points of calls.
    "fit_headroom": 0.0,
    # From 0 to 2% of audits, the calls differed by less than their noise. Its drift check needs 200 audits of one
    # student, so at this rate it never runs on so short a stream.
    "audit_rate": 0.01,
    # Each of these saved about a point of calls or less.
    "importance_weighting": False,
    "ood_quantile": 1.0,
    "student_epochs": 25,
}


class Recording:
    """Jevstiller's encoder and teacher: gives the current request's embedding and answer, and notes each call."""

    id = name = "recorded"

    def __init__(self, stream: Mapping[str, NDArray[Any]]) -> None:
        self.embeddings = stream["embeddings"].astype(np.float32)
        self.answers: list[str] = stream["classes"][stream["answers"]].tolist()
        self.dim: int = self.embeddings.shape[1]
        self.called = np.zeros(len(self.answers), dtype=bool)
        # By position, since a text may recur with another answer.
        self.request = 0

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self.embeddings[[self.request]]

    def classify(self, texts: Sequence[str], task: Task) -> list[TeacherOutput]:
        self.called[self.request] = True
        answer = self.answers[self.request]
        # Jevstiller can learn from a teacher's probabilities, but only the label was recorded.
        return [TeacherOutput(answer, probs={answer: 1.0}, confidence=1.0)]


def replay(
    stream: Mapping[str, NDArray[Any]], agreement: float, settings: Mapping[str, Any]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Returns the class index that each caller got, and whether the teacher was called for that request."""
    classes = stream["classes"].tolist()
    task = Task("stream", "Classify the text.", classes, target_agreement=agreement)
    # Inline training ends before the next request, so that the result doesn't depend on the machine's speed.
    config = Config(training="inline", train_threads=1, seed=int(stream["seed"]), **settings)
    recording = Recording(stream)
    labels = []
    with tempfile.TemporaryDirectory() as folder:
        cascade = Jevstiller(task, recording, folder, encoder=recording, config=config)
        try:
            for request, text in enumerate(stream["texts"].tolist()):
                recording.request = request
                labels.append(classes.index(cascade.classify(text).label))
        finally:
            cascade.close()
    return np.array(labels), recording.called


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--agreement", type=float, default=0.95, help="Jevstiller's target (default: %(default)s)")
    parser.add_argument("--defaults", action="store_true", help="use its own settings rather than the tuned ones")
    args = parser.parse_args()
    with np.load(args.stream) as stream:
        labels, called = replay(stream, args.agreement, {} if args.defaults else TUNED)
    np.savez_compressed(args.out, labels=labels, called=called)


if __name__ == "__main__":
    main()
