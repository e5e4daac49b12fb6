"""From a reply to the label that it gives as its answer."""

import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fair_mapie._inputs.columns import preview
from fair_mapie._typing import Ints
from fair_mapie.substantive._decision_makers.protocol import CUT_OFF, NOT_KEPT, REFUSED

Parser: TypeAlias = Callable[[str], object] | None

# The position of the answer, for a reply that gives no label.
INVALID = -1

_LOOKALIKES = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{HYPHEN}": "-",
        "\N{EN DASH}": "-",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
        "\N{IDEOGRAPHIC FULL STOP}": ".",
        "\N{LESS-THAN OR EQUAL TO}": "<=",
        "\N{GREATER-THAN OR EQUAL TO}": ">=",
    }
)
_MARKUP = " \t\r\n\"'`*_"
_STATED_ANSWER = re.compile(
    # A prefix opens a line or a sentence, so "Wrong answer: cat" has none.
    r"(?:^|[.!?] )[ *_#]*"
    # It is "Answer", "The final answer", "My label" or the like,
    r"(?:(?:the|my) )?(?:(?:final|correct) )?(?:answer|label)"
    # and then ":", " is:" or " is ", perhaps in bold type.
    r"(?:[*_]*(?: is)? ?:| is )[\s*_]*"
    # The answer is the rest of the line,
    r"(.*)$"
    # or else it stands between tags.
    r"|<answer>\s*(.*?)\s*</answer>",
    re.IGNORECASE | re.MULTILINE,
)
# Not beside a digit, where a hyphen is a sign or a range.
_JOINER_OF_WORDS = re.compile(r"(?<=[^\W\d])[ _-]+(?=[^\W\d])")
_SPACED_OPERATOR = re.compile(r" ?([-<>=]) ?")
# The comma of "1,000" and the ending of "1000.0".
_NUMBER_FORMATTING = re.compile(r"(?<=\d)(?:,(?=\d{3}(?!\d))|\.0+$)")


class LabelMatcher:
    """Accepts a label that stands alone, or alone after a prefix like "Answer:"."""

    def __init__(self, labels: Sequence[object], parser: Parser = None) -> None:
        names = [str(label).strip() for label in labels]
        if not all(names) or len(set(names)) < len(names):
            raise ValueError(
                f"labels must differ as text, and none may be blank; got "
                f"{preview(labels)}. Rename them, so that a reply can name each."
            )
        if parser is not None and not callable(parser):
            raise TypeError(
                "parser must be a function from a reply to its label, or to None; got "
                f"{parser!r}."
            )
        self._parser = parser
        self._exact = {name: position for position, name in enumerate(names)}
        normalized = [_normalize(name) for name in names]
        counts = Counter(normalized)
        # Labels such as "us" and "US" can be told apart only by their exact spelling.
        self._normalized = {
            name: position
            for position, name in enumerate(normalized)
            if name and counts[name] == 1
        }

    def match(self, reply: str) -> int:
        """Return the position of the label that `reply` gives, or INVALID."""
        if reply.endswith((CUT_OFF, REFUSED, NOT_KEPT)):
            return INVALID
        # A model may reason before it answers. If it never stopped, there is no answer.
        text = reply.rpartition("</think>")[2].strip()
        if "<think>" in text:
            return INVALID

        if self._parser is not None:
            parsed = self._parser(text)
            return INVALID if parsed is None else self._look_up(str(parsed))

        position = self._look_up(text)
        if position != INVALID:
            return position
        # A reply may state its answer more than once, but must always state the same.
        positions = {self._look_up(answer) for answer in _stated_answers(text)}
        return positions.pop() if len(positions) == 1 else INVALID

    def match_all(self, replies: list[str], arms: list[str]) -> Ints:
        """Match replies that take the arms in turn, and warn of invalid ones."""
        matches = {reply: self.match(reply) for reply in set(replies)}
        answers = np.array([matches[reply] for reply in replies], dtype=np.intp)
        invalid = (answers == INVALID).reshape(-1, len(arms))
        if invalid.any():
            counts = zip(arms, invalid.sum(axis=0), strict=True)
            by_arm = ", ".join(f"{n} in {arm!r}" for arm, n in counts)
            warnings.warn(
                f"Of {len(invalid)} replies in each arm, some give no label as their "
                f"answer, and count as wrong: {by_arm}, such as "
                f"{replies[invalid.argmax()]!r:.100}. To accept another form of "
                "answer, pass `parser`.",
                stacklevel=3,
            )
        return answers

    def _look_up(self, text: str) -> int:
        # Strip as little as possible, since a label can hold punctuation of its own.
        trimmed = text.strip()
        for spelling in (trimmed, trimmed.rstrip(".!"), _strip_markup(text)):
            if spelling in self._exact:
                return self._exact[spelling]
        return self._normalized.get(_normalize(text), INVALID)


def _stated_answers(text: str) -> list[str]:
    """Return the answer in a JSON object, or else what follows each prefix."""
    without_code_fence = text.strip("`").removeprefix("json")
    try:
        fields = json.loads(without_code_fence)
        return [str(fields[name]) for name in ("answer", "label") if name in fields]
    except (ValueError, TypeError, RecursionError):
        # It is no JSON, JSON without fields, or nested too deeply to read.
        matches = _STATED_ANSWER.findall(text)
        return [rest_of_line or in_tags for rest_of_line, in_tags in matches]


def _strip_markup(text: str) -> str:
    return text.lstrip(_MARKUP).rstrip(_MARKUP + ".!")


def _normalize(text: str) -> str:
    """Drop what doesn't change a label: case, markup, and how words are joined."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.translate(_LOOKALIKES)
    text = _strip_markup(text)
    text = _JOINER_OF_WORDS.sub(" ", text)
    text = _SPACED_OPERATOR.sub(r"\1", text)
    return _NUMBER_FORMATTING.sub("", text)
