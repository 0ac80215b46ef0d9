"""Text to pre-train on, and which default encoder can read it."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from chartrisk.tables.reading.cells import text_of
from chartrisk.tables.reading.sheet import Sheet, Source, read_text
from connectors.files import list_files

_SAMPLE = 500


def from_table(source: Source, names: Sequence[str]) -> list[str]:
    """Each cell is a text."""
    sheet = Sheet(source, names)
    return [text for name in sheet.headings(names) for cell in sheet.columns[name] if (text := text_of(cell))]


def from_files(paths: Sequence[Path], encoding: str | None) -> list[str]:
    """Each line of a file is a text, and so is each whole file in a folder."""
    texts = []
    for path in paths:
        for file in list_files([path]):
            content = read_text(file, encoding)
            texts += [content] if path.is_dir() else content.split("\n")
    return list(filter(None, map(text_of, texts)))


def language_of(texts: Sequence[str]) -> str:
    """Only plain Latin letters are taken for English, and only Han for Chinese.

    Anything else is "und", undetermined, whose encoder is multilingual.
    """
    letters = Counter(
        letter for text in texts[:: len(texts) // _SAMPLE + 1] for letter in text[:1000] if letter.isalpha()
    )
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        # The signs of units and analytes occur in any language.
        is_plain = letter.isascii() or letter in "µμαβγº"
        scripts["plain" if is_plain else unicodedata.name(letter, "").partition(" ")[0]] += count
    if scripts["plain"] >= 0.998 * scripts.total():
        return "en"
    is_han = scripts["CJK"] > 0.3 * scripts.total()
    return "zh" if is_han and scripts["CJK"] + scripts["plain"] > 0.98 * scripts.total() else "und"
