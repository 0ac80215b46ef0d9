"""Whether a culture's finding says that something grew."""

from mappers.facts import Code
from mappers.task import Section


class GrowthRules(Section, frozen=True, kw_only=True):
    no_growth: tuple[str, ...]
    growth: tuple[str, ...]

    def read(self, finding: Code) -> bool | None:
        text = finding.display.casefold()
        if any(phrase in text for phrase in self.no_growth):
            return False
        return True if any(phrase in text for phrase in self.growth) else None
