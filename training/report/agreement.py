"""A report's wording for data with no truth. The expert's answer stands in, so nothing may be called right."""

import re
from dataclasses import replace

from training.report.evaluation import Evaluation
from training.report.verdict import Verdict

CAUTION = (
    "The labels are the expert's own answers, so these figures show agreement with it, and a cost counts each"
    " disagreement as a mistake. That flatters the expert: nothing here shows how often it, or the model, is correct."
    " If the data has the truth, name it with --label-column."
)
_WORDS = {
    "accuracies": "agreements",
    "accuracy": "agreement",
    "Accuracy": "Agreement",
    "is right": "agrees",
    "% right": "% in agreement",
    "are wrong": "disagree",
    "is wrong": "disagrees",
    "a wrong answer": "a disagreement",
}
# Flags, and the user's own names, which are quoted, stay as they are.
_PHRASE = re.compile(rf"""--[\w-]+|(?<!\w)'[^']*'|"[^"]*"|{"|".join(_WORDS)}""")


def as_agreement(evaluation: Evaluation) -> Evaluation:
    return replace(
        evaluation,
        measure="agreement",
        verdict=_reword_verdict(evaluation.verdict),
        rule_verdict=evaluation.rule_verdict and _reword_verdict(evaluation.rule_verdict),
        terms=list(map(_reword, evaluation.terms)),
        cautions=[CAUTION, *map(_reword, evaluation.cautions)],
        notices=list(map(_reword, evaluation.notices)),
        settings=[replace(each, title=_reword(each.title), note=_reword(each.note)) for each in evaluation.settings],
    )


def _reword_verdict(verdict: Verdict) -> Verdict:
    headline = f"{verdict.headline}, going by agreement"
    return replace(verdict, headline=headline, reasons=list(map(_reword, verdict.reasons)))


def _reword(text: str) -> str:
    return _PHRASE.sub(lambda found: _WORDS.get(found[0], found[0]), text)
