"""From a reply to the label that it gives as its answer."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fair_mapie._inputs import preview
from fair_mapie._typing import Ints
from fair_mapie.substantive._decision_makers.protocol import CUT_OFF, REFUSED

Parser: TypeAlias = Callable[[str], object] | None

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
# A lead opens a line or a sentence, so "Wrong answer: cat" has none.
_LEAD = re.compile(
    r"(?:^|[.!?] )[ *_#]*(?:(?:the|my) )?(?:(?:final|correct) )?(?:answer|label)"
    r"(?:[*_]*(?: is)? ?:| is )[\s*_]*(.*)$|<answer>\s*(.*?)\s*</answer>",
    re.IGNORECASE | re.MULTILINE,
)


class LabelMatcher:
    """Accepts a label that stands alone, or alone after a lead such as "Answer:"."""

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
        # Labels such as "us" and "US" can be told apart only by their exact spelling.
        loose = [_normalize(name) for name in names]
        counts = Counter(loose)
        self._loose = {n: i for i, n in enumerate(loose) if n and counts[n] == 1}

    def match(self, reply: str) -> int:
        """Return the position of the label that `reply` gives, or INVALID."""
        text = reply.rpartition("</think>")[2].strip()
        if reply.endswith((CUT_OFF, REFUSED)) or "<think>" in text:
            return INVALID
        if self._parser is not None:
            found = self._parser(text)
            return INVALID if found is None else self._look_up(str(found))
        if (alone := self._look_up(text)) != INVALID:
            return alone
        given = {self._look_up(answer) for answer in _stated_answers(text)}
        return given.pop() if len(given) == 1 else INVALID

    def match_all(self, replies: list[str]) -> Ints:
        """Match each distinct reply once."""
        matches = {reply: self.match(reply) for reply in set(replies)}
        return np.array([matches[reply] for reply in replies], dtype=np.intp)

    def _look_up(self, text: str) -> int:
        for spelling in text.strip(), text.strip().rstrip(".!"), _undress(text):
            if spelling in self._exact:
                return self._exact[spelling]
        return self._loose.get(_normalize(text), INVALID)


def _stated_answers(text: str) -> list[str]:
    """Return what follows each lead, or the answer in a JSON object."""
    try:
        fields = json.loads(text.strip("`").removeprefix("json"))
        return [str(fields[name]) for name in ("answer", "label") if name in fields]
    except (ValueError, TypeError, RecursionError):
        return [after or tagged for after, tagged in _LEAD.findall(text)]


def _undress(text: str) -> str:
    return text.lstrip(_MARKUP).rstrip(_MARKUP + ".!")


def _normalize(text: str) -> str:
    """Drop what doesn't change a label: case, markup, and how words are joined."""
    text = unicodedata.normalize("NFKC", text).casefold().translate(_LOOKALIKES)
    text = re.sub(r"(?<=[^\W\d])[ _-]+(?=[^\W\d])", " ", _undress(text))
    text = re.sub(r" ?([-<>=]) ?", r"\1", text)
    # "1,000" and "1000.0" are both "1000".
    return re.sub(r"(?<=\d)(?:,(?=\d{3}(?!\d))|\.0+$)", "", text)
