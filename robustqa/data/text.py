"""Word boundaries, in scripts with and without spaces between words."""

import re
import unicodedata
from itertools import chain, groupby

_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
    "\u3040-\u30ff\uff66-\uff9f"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Chinese characters
)
# Scanning all of Unicode would slow every command. Variation selectors (U+FE00) follow emoji.
_BLOCKS_WITH_MARKS = (
    *(range(0x300, 0x3100), range(0xA600, 0xAC01), range(0xFB00, 0xFC00), range(0xFE10, 0xFE31)),
    *(range(0x10A00, 0x12001), range(0x16A00, 0x17001), range(0x1E000, 0x1EA00)),
)


def _build_mark_ranges() -> str:
    """Return combining marks as regex ranges. `re` has no class for them; `\\w` excludes them."""
    code_points = chain(*_BLOCKS_WITH_MARKS)
    groups = groupby(map(chr, code_points), lambda char: unicodedata.category(char)[0] == "M")
    mark_groups = (list(characters) for is_mark, characters in groups if is_mark)
    return "".join(f"{marks[0]}-{marks[-1]}" for marks in mark_groups)


# The soft hyphen and the zero-width non-joiner and joiner also occur only within words.
_MARKS = _build_mark_ranges() + "\xad\u200c\u200d"
_NUMBER_SEPARATOR = "[.,:/'\u2019\xa0\u202f\u066b\u066c]"

UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
SPACED_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]++|(?![\0-\xac{_UNSPACED}])[{_MARKS}])+")
"""A sequence of letters, digits and combining marks in a script that uses spaces."""

_INSIDE_NUMBER = re.compile(
    rf"(?<=\d){_NUMBER_SEPARATOR}\d|(?<=\d{_NUMBER_SEPARATOR})\d|(?<=(?<![^\s(])[-.\u2212])\d"
)


def is_inside_word(text: str, offset: int) -> bool:
    """Whether `offset` splits a word, or a number such as 2.5, 5,400, 5:30 or -5."""
    return 0 < offset < len(text) and bool(
        SPACED_WORD.fullmatch(text, offset - 1, offset + 1) or _INSIDE_NUMBER.match(text, offset)
    )
