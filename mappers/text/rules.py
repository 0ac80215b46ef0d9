"""The text rules, as the files in etc/text state them. Every rule is a phrase; none is a pattern."""

from typing import Annotated

from msgspec import Meta

from mappers.errors import SettingsError
from mappers.facts import Comparator
from mappers.task import Section, TextPolicy

Phrase = Annotated[str, Meta(max_length=80, pattern=r"[^\s\-]")]
PhraseList = tuple[Phrase, ...]

# The type of a note that no rule recognises, and the section of text under no heading.
OTHER = "other"
NARRATIVE = "narrative"
# What a name means when the text says nothing else.
BLOOD = "blood"


class NoteType(Section, frozen=True, kw_only=True):
    codes: PhraseList = ()
    titles: PhraseList = ()
    # False where the note gives the outcome away. A task takes such notes only by naming them.
    safe: bool = True
    # The section of its text under no heading, and under `headings` whatever they mean elsewhere.
    section: str = NARRATIVE
    headings: PhraseList = ()


class NoteSection(Section, frozen=True, kw_only=True):
    headings: PhraseList = ()
    # Last words of headings, such as "diagnosis" in "Presumptive diagnosis:".
    endings: PhraseList = ()
    # Headings of this section only before a percentage, such as the "Differential:" of a blood count.
    percent_headings: PhraseList = ()
    safe: bool = True
    # False where numbers are old, someone else's or intended.
    measured: bool = True
    # Sections that this heading does not end: "Labs:" in a plan lists orders.
    subheading_of: tuple[str, ...] = ()


class CustomaryUnit(Section, frozen=True, kw_only=True):
    """A unit that goes without saying, for numbers between `low` and `high`."""

    unit: str
    low: float
    high: float


class ItemWords(Section, frozen=True, kw_only=True):
    """What notes call a catalogue item, beyond the catalogue's own names."""

    names: PhraseList = ()
    # Names that are findings too, such as "fever". They stay in the text.
    findings: PhraseList = ()
    customary: tuple[CustomaryUnit, ...] = ()
    # A bound on this item ("T > 38") is a threshold, never a result.
    exact: bool = False
    # Never measured in another specimen, so it needs no word to say which.
    any_specimen: bool = False
    # Its value may come first, as in "45% neutrophils".
    percent_first: bool = False


class Pair(Section, frozen=True, kw_only=True):
    """Two items that are written as one, as in "BP 104/52"."""

    names: PhraseList = ()
    items: tuple[str, str] | None = None


class Specimen(Section, frozen=True, kw_only=True):
    # After one of these, names mean this specimen's items.
    cues: PhraseList = ()
    # A name that starts with one of these needs no context.
    prefixes: PhraseList = ()
    # What names mean here, before anything else that they could mean.
    names: dict[str, PhraseList] = {}
    # Set for a kind of blood, in which every blood item but these keeps its meaning.
    blood_except: tuple[str, ...] | None = None


class NumberWords(Section, frozen=True, kw_only=True):
    """The words around a measurement. docs/text.md says what each list does."""

    links: PhraseList = ()
    flags: PhraseList = ()
    ranges: PhraseList = ()
    after_value: PhraseList = ()
    vague_units: PhraseList = ()
    other_units: PhraseList = ()
    qualifiers: PhraseList = ()
    earlier: PhraseList = ()
    extremes: PhraseList = ()
    contrasts: PhraseList = ()
    other_people: PhraseList = ()
    intentions: PhraseList = ()
    references: PhraseList = ()
    doses: PhraseList = ()
    present: PhraseList = ()
    neutral: PhraseList = ()


class ClauseWords(Section, frozen=True, kw_only=True):
    """The words that shape a statement. docs/text.md says what each list does."""

    negations: PhraseList = ()
    hedges: PhraseList = ()
    affirmations: PhraseList = ()
    positive: PhraseList = ()
    negative: PhraseList = ()
    reveals: PhraseList = ()
    testing: PhraseList = ()
    tested: PhraseList = ()
    findings: PhraseList = ()
    conjunctions: PhraseList = ()
    alternatives: PhraseList = ()
    companions: PhraseList = ()
    turns: PhraseList = ()
    neutral: PhraseList = ()


class Dates(Section, frozen=True, kw_only=True):
    months: dict[Phrase, Annotated[int, Meta(ge=1, le=12)]] = {}
    # After one of these, "3/12" and "2019" are dates.
    leads: PhraseList = ()


class TextRules(Section, frozen=True, kw_only=True):
    note_types: dict[str, NoteType] = {}
    sections: dict[str, NoteSection] = {}
    items: dict[str, ItemWords] = {}
    pairs: dict[str, Pair] = {}
    specimens: dict[str, Specimen] = {}
    # Names that mean many things. They match in this letter case only, and need other evidence.
    short_names: PhraseList = ()
    comparators: dict[Comparator, PhraseList] = {}
    numbers: NumberWords = NumberWords()
    clauses: ClauseWords = ClauseWords()
    dates: Dates = Dates()

    @property
    def note_type_keys(self) -> frozenset[str]:
        return frozenset({OTHER, *self.note_types})

    @property
    def section_keys(self) -> frozenset[str]:
        return frozenset({NARRATIVE, *self.sections})

    @property
    def item_keys(self) -> frozenset[str]:
        """The catalogue items that the rules speak of."""
        return frozenset(self.items).union(
            *(pair.items or () for pair in self.pairs.values()),
            *(specimen.names for specimen in self.specimens.values()),
            *(specimen.blood_except or () for specimen in self.specimens.values()),
        )

    def check_policy(self, policy: TextPolicy) -> None:
        """Refuses a policy that names a note type or a section that the rules lack."""
        for setting, named, known in (
            ("note_types", policy.note_types, self.note_type_keys),
            ("sections", policy.sections, self.section_keys),
            ("keep_terms_in", policy.keep_terms_in, self.section_keys),
        ):
            if unknown := sorted(set(named) - known):
                choices = ", ".join(sorted(known))
                raise SettingsError(f"text.{setting} names {', '.join(unknown)}; the choices are {choices}")
