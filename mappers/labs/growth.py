"""Whether a culture's finding says that something grew."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from mappers.facts import Code
from mappers.labs.spelling import plain
from mappers.task import Section

_SNOMED = ("sct", "snm", "snomed", "2.16.840.1.113883.6.96")


class GrowthRules(Section, frozen=True, kw_only=True, dict=True):
    """etc/catalogue/growth.toml says what each list is for."""

    growth_codes: tuple[str, ...]
    no_growth_codes: tuple[str, ...]
    growth: tuple[str, ...]
    no_growth: tuple[str, ...]
    negations: tuple[str, ...]
    denials: tuple[str, ...]
    unfinished: tuple[str, ...]
    asides: tuple[str, ...]
    neutral: tuple[str, ...]
    abbreviations: tuple[str, ...]

    def read(self, finding: Code) -> bool | None:
        if any(name in finding.system.casefold() for name in _SNOMED):
            if finding.code in self.growth_codes:
                return True
            if finding.code in self.no_growth_codes:
                return False
        sentences = list(self._sentences(plain(finding.display or finding.code).casefold()))
        verdicts = {_verdict(roles) for roles in sentences}
        if "grew" in verdicts:
            return True
        if "unclear" in verdicts or any("unfinished" in roles for roles in sentences):
            return None
        return False if "nothing" in verdicts else None

    def _sentences(self, text: str) -> Iterator[list[str]]:
        """The roles of the phrases in each sentence."""
        ends, phrases, roles = self._patterns
        for sentence in ends.split(text):
            yield [roles[(match.lastindex or 0) - 1] for match in phrases.finditer(sentence)]

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str], list[str]]:
        shortened = "".join(rf"(?<!\b{re.escape(word.casefold())})" for word in self.abbreviations)
        ends = re.compile(rf"[;。\r\n]|\bbut\b|(?<!\b[a-z]){shortened}\.(?![0-9])")
        lists = ("growth", "no_growth", "negations", "denials", "unfinished", "asides", "neutral")
        pairs = [(phrase.casefold(), role) for role in lists for phrase in getattr(self, role) if phrase]
        pairs.sort(key=lambda pair: -len(pair[0]))
        pairs.append((",", "comma"))
        phrases = re.compile("|".join(f"({_pattern(phrase)})" for phrase, _ in pairs))
        return ends, phrases, [role for _, role in pairs]


def _pattern(phrase: str) -> str:
    words = (re.escape(word).replace(r"\*", "[a-z]*") for word in phrase.split())
    # Chinese has no spaces, so only Latin letters make a word's edge.
    start = "(?<![a-z])" if re.match("[a-z*]", phrase) else ""
    end = "(?![a-z])" if re.match("[a-z*]", phrase[-1]) else ""
    return start + r"[\s-]+".join(words) + end


def _verdict(roles: Iterable[str]) -> str | None:
    """What one sentence says: "grew", "nothing", "unclear" or None."""
    verdict, negated, previous = None, False, ""
    for role in roles:
        if role == "asides":
            break
        if role == "negations":
            negated = True
        elif role == "growth":
            verdict = (verdict or "nothing") if negated else "grew"
        elif role == "denials" or role == "no_growth":
            # "E. coli, no growth in the second bottle" grew. "Salmonella: no growth" did not say so.
            if verdict != "grew":
                verdict = verdict or "nothing"
            elif role == "denials" or previous != "comma":
                verdict = "unclear"
            # These also stand before the organism that they deny: "no growth of", "未检出".
            negated = True
        elif role == "comma" and previous == "no_growth":
            negated = False
        elif role == "unfinished" and previous == "growth":
            # "Growth pending" and "Legionella: cancelled", unlike "Yeast, identification pending".
            verdict = "unclear" if verdict == "grew" else verdict
        previous = role
    return verdict
