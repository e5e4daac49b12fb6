"""From a reply in free text to the one label that it names."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from fair_mapie._inputs import preview

INVALID = -1
# Ends an unfinished reply, whose "1" may be the start of "10".
CUT_OFF = " [cut off]"

_LOOKALIKES = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{HYPHEN}": "-",
        "\N{EN DASH}": "-",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{LESS-THAN OR EQUAL TO}": "<=",
        "\N{GREATER-THAN OR EQUAL TO}": ">=",
    }
)
# Numbers, words, and the signs that are not mere punctuation: "<=50K", "C++", "A-".
_TOKEN = re.compile(r"(?:(?<!\w)[-.])?\d+(?:\.\d+)*|[^\W\d]+|[<>=+#]|(?<=\w)-$")
_GAP = r"[^\w<>=+#]"
_NEGATION = re.compile(
    r"(?:\b(?:(?:can)?not|non|never|neither|except|instead of|(?:other|rather) than"
    r"|(?:any|every)(?:thing|one) but)|n't)(?: be)?(?: an?| the)?[^\w.?!]+$"
)
_EVERYDAY_WORD = re.compile(r"(?:a|i|no)(?= (?!(?:is|because|since)\b)\w)")


class LabelMatcher:
    """Finds labels in replies as whole words, whatever their case or punctuation."""

    def __init__(self, labels: Sequence[object]) -> None:
        names = [str(label).strip() for label in labels]
        if not all(names) or len(set(names)) < len(names):
            raise ValueError(
                f"labels must differ as text, and none may be blank; got "
                f"{preview(labels)}. Rename them, so that a reply can name each."
            )
        self._exact = {name: position for position, name in enumerate(names)}
        self._patterns = [_pattern(_normalize(name)) for name in names]

    def match(self, reply: str) -> int:
        """Return the position of the label that `reply` names, or INVALID."""
        # Only an exact spelling tells apart labels such as "5%" and "$5".
        for spelling in reply.strip(), reply.rstrip(". \n").strip(" \n\"'`*"):
            if spelling in self._exact:
                return self._exact[spelling]
        if reply.endswith(CUT_OFF):
            return INVALID
        text = _normalize(reply)
        mentions = self._mentions(text)
        named = {position for position, _ in mentions}
        if len(named) != 1 or all(_is_doubtful(text, span) for _, span in mentions):
            return INVALID
        return named.pop()

    def _mentions(self, text: str) -> list[tuple[int, tuple[int, int]]]:
        """Locate the labels, except inside longer ones, as "good" in "very good"."""
        found = [
            (position, mention.span())
            for position, pattern in enumerate(self._patterns)
            for mention in pattern.finditer(text)
        ]
        return [
            (position, (start, end))
            for position, (start, end) in found
            if not any(
                a <= start and end <= b and b - a > end - start for _, (a, b) in found
            )
        ]


def _is_doubtful(text: str, span: tuple[int, int]) -> bool:
    """Spot "not a cat", and the label "A" or "No" in "a guess" or "no idea"."""
    start, end = span
    return bool(
        _NEGATION.search(text, 0, start)
        or ((word := _EVERYDAY_WORD.match(text, start)) and word.end() == end)
    )


def _normalize(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().translate(_LOOKALIKES)
    text = "".join(map(_mark_as_letter, text))
    text = re.sub(r"\b_+|_+\b", " ", text).replace("_", "-")
    # "1,000" and "1000.0" are both "1000".
    return re.sub(r"(?<=\d)(?:,(?=\d{3}(?!\d))|\.0+(?!\.?\d))", "", text).strip()


def _mark_as_letter(character: str) -> str:
    """Swap a vowel sign for a rare letter: `re` would end a Hindi word at it."""
    if unicodedata.category(character).startswith("M"):
        return chr(0x20000 + ord(character) % 0xA000)
    return character


def _pattern(name: str) -> re.Pattern[str]:
    tokens = _TOKEN.findall(name) or [name]
    body = _spell(tokens[0])
    for before, token in pairwise(tokens):
        # The range "1-5" is neither "15" nor "1.5".
        numbers = before[-1].isdigit() and token[0].isdigit()
        body += (rf"(?!\.\d){_GAP}+" if numbers else f"{_GAP}*") + _spell(token)
    unsigned = "(?<![-.])" if tokens[0][0].isdigit() else ""
    return re.compile(rf"(?<!\w)(?<!\w[-']){unsigned}{body}(?![\w+#]|[-']\w|\.\d)")


def _spell(token: str) -> str:
    """Let "email" match "e-mail", but not "atypical" match "a typical"."""
    return "[-.]?".join(token) if token.isalpha() else re.escape(token)
