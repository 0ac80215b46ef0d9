"""What a report asks someone to look at."""

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "unit_unreadable",
    "code_unmapped",
    "values_implausible",
    "values_shifted",
    "missingness_changed",
    "probability_shifted",
    "abstentions_rose",
    "discrimination_low",
    "discrimination_fell",
    "miscalibrated",
]


class Finding(Struct, frozen=True):
    """The same problem has the same kind and item in every report, so an alert can be raised once."""

    kind: Kind
    # An input's key, "text", "results", or a group of stays such as "recent" or "age 1 to 4".
    item: str
    text: str
