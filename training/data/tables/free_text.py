"""Tells a column of free text from one of categories, codes or names, by its cells and a little by its header."""

import re
from collections.abc import Callable

from training.data.images import IMAGE_SUFFIXES
from training.data.tables.column_survey import MOST_CATEGORIES, ColumnSurvey

_TEXT_HEADER = re.compile(
    r"(.*[^a-z])?(text|subject|title|headline|body|content|message|description|summary|comment|note|remark|review"
    r"|feedback|question|query|prompt|sentence|utterance)s?([^a-z]*line|[^a-z]+)?",
    re.IGNORECASE,
)
_CAPITAL_INSIDE = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Thai, kana and Han put no spaces between words, which have about two characters.
_UNSPACED_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{2}")
_WORD = re.compile(r"\D*[^\W\d_]\D*")
_CHARACTERS_READ = 200
_CELLS_READ = 1_000
# In words.
_PHRASE, _SENTENCE, _PASSAGE = 2, 4, 8
_FEW_VALUES, _MANY_VALUES, _MANY_PHRASES = 5, 20, 50
# Categories teach nothing about a value that occurs once.
_SHARE_OF_SINGLES = 0.3
_NEARLY_ALL = 0.9


def holds_free_text(survey: ColumnSurvey) -> bool:
    """Returns whether a column's cells are words that somebody wrote. The longer they are, the more they may repeat."""
    counts, rows = survey.counts, survey.counts.total()
    if survey.feature or survey.numeric or len(counts) < _FEW_VALUES:
        return False
    cells = sorted(counts)[:: 1 + len(counts) // _CELLS_READ]
    words = list(map(_count_words, cells))

    def share(test: Callable[[str], bool]) -> float:
        return sum(map(test, cells)) / len(cells)

    def most_have(count: int) -> bool:
        return 2 * sum(each >= count for each in words) > len(words)

    if share(lambda cell: cell.lower().endswith(IMAGE_SUFFIXES)) > _NEARLY_ALL:
        return False
    many, singles = len(counts) >= _MANY_VALUES, sum(count == 1 for count in counts.values())
    varied = singles >= _SHARE_OF_SINGLES * rows or 2 * len(counts) >= rows or len(counts) > MOST_CATEGORIES
    # People make many phrases of the same words, whereas each category's name has some of its own.
    varied |= len(cells) > max(_MANY_PHRASES, len({word for cell in cells for word in cell[:_CHARACTERS_READ].split()}))
    if _TEXT_HEADER.fullmatch(_CAPITAL_INSIDE.sub(" ", survey.column.strip())):
        return most_have(_SENTENCE) or (varied and most_have(1 if many else _PHRASE))
    if many and (most_have(_PASSAGE) or (varied and most_have(_PHRASE) and share(_is_proper_name) < _NEARLY_ALL)):
        return True
    return 2 * len(counts) >= rows and most_have(_SENTENCE)


def _count_words(cell: str) -> int:
    """Returns how many words a cell starts with. One with a digit is a code or an amount, and doesn't count."""
    spaced, unspaced = _UNSPACED_WORD.subn(" ", cell[:_CHARACTERS_READ])
    return unspaced + sum(bool(_WORD.fullmatch(each)) for each in spaced.split())


def _is_proper_name(cell: str) -> bool:
    return len(words := cell[:_CHARACTERS_READ].split()) < _SENTENCE and all(each[0].isupper() for each in words)
