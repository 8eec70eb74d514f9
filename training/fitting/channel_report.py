"""What a fit says of the channels that it chose for the experts."""

import numpy as np

from training.gain.channels.dependence import USUAL_SHARE
from training.gain.channels.learning import Learnt

# With fewer answers than this, the team's count for more than an expert's own.
_FEW = 30
_EXPERTS_SHOWN = 30
# A pair is named if its share of repeats is this far above the mean.
_CLEARLY_MORE = 0.1


def channel_report(learnt: Learnt) -> str | None:
    answers = learnt.answers
    if not len(answers.rows):
        return None
    names = learnt.channels.names
    counts = np.bincount(answers.experts, minlength=len(names))
    right = np.bincount(answers.experts, answers.given == answers.truths, minlength=len(names))
    team = len(names) > 1
    lines = ["The experts:" if team else "The expert:"]
    for expert in np.sort(np.argsort(-counts, kind="stable")[:_EXPERTS_SHOWN]):
        count = int(counts[expert])
        seen = f"{count:,} answer{'s' * (count != 1)}" + (f", {right[expert] / count:.1%} right" if count else "")
        borrowed = f": {'mostly ' * bool(count)}the team's channel" if team and count < _FEW else ""
        lines.append(f"  {names[expert]!r} ({seen}){borrowed}")
    if len(names) > _EXPERTS_SHOWN:
        lines.append(f"  and {len(names) - _EXPERTS_SHOWN:,} more, with fewer answers")
    return "\n".join([*lines, _terms(learnt), *([_repeats(learnt)] if team else [])])


def _terms(learnt: Learnt) -> str:
    team = len(learnt.channels.names) > 1
    if not learnt.shared:
        return f"{'Each' if team else 'It'} has one accuracy for every input."
    described = f"{'Their' if team else 'Its'} answers depend on {_listed(learnt.shared)}"
    if not team or learnt.own == learnt.shared:
        return f"{described}."
    return f"{described}, in the same way for all" + (f" but for {_listed(learnt.own)}." if learnt.own else ".")


def _repeats(learnt: Learnt) -> str:
    if np.bincount(learnt.answers.rows).max() < 2:
        return (
            f"No row has two answers, so in a chain each is taken to repeat an earlier answer up to {USUAL_SHARE:.0%}"
            " of the time.\nTo learn the real share, have several experts answer the same rows."
        )
    names, odds = learnt.channels.names, learnt.channels.dependence.repeat_odds
    shares = odds / (1 + odds)
    earlier, later = np.unravel_index(shares.argmax(), shares.shape)
    usual = shares.sum() / (shares.size - len(names))
    line = f"In a chain, one repeats an earlier answer, right or wrong, {usual:.0%} of the time."
    if shares.max() < usual + _CLEARLY_MORE:
        return line
    return f"{line}\nThe most is {shares.max():.0%}, for {names[later]!r} after {names[earlier]!r}."


def _listed(words: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
