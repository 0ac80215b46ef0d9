"""One written form for units and phrases that differ only in typography."""

import re
import unicodedata
from functools import lru_cache

_SUPERSCRIPTS = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_SIGNS = str.maketrans({"−": "-", "–": "-", "—": "-", "≤": "<=", "≦": "<=", "≥": ">=", "≧": ">="})
_UNIT_MARKS = str.maketrans({"μ": "u", "Μ": "U", "{": "", "}": "", "[": "", "]": ""})
_POWER_OF_TEN = re.compile(r"^[x×*]?10(?:\^|\*\*?|e\+?|~)?\(?(3|4|6|9|12)\)?(?=/)", re.IGNORECASE)


def plain(text: str) -> str:
    """Full-width and typographic signs as ASCII. A superscript keeps a caret, so 10⁹ is not 109."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub(r"^\g<0>", text)).translate(_SIGNS)
    return text.strip()


def unit_spelling(unit: str) -> str:
    """Letter case is kept, since G/L counts cells and g/L weighs them."""
    # No unit is this long, and such text must not fill the cache.
    return unit if len(unit) > 100 else _unit_spelling(unit)


@lru_cache(maxsize=4096)
def _unit_spelling(unit: str) -> str:
    return _POWER_OF_TEN.sub(r"10*\1", "".join(plain(unit).split()).translate(_UNIT_MARKS))


def grade_spelling(text: str) -> str:
    spelling = "".join(plain(text).casefold().split()).rstrip(".。")
    return spelling[1:-1] if spelling.startswith("(") and spelling.endswith(")") else spelling
