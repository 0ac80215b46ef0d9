from datetime import UTC, datetime
from uuid import uuid4

from mappers.facts import Identifier
from mappers.prediction import Factor, Prediction, Subject
from mappers.streams import LabValue, Passage, Streams
from mappers.wording import rationale

NOW = datetime(2026, 3, 1, tzinfo=UTC)


def test_the_rationale_names_what_moved_the_estimate_and_shortens_long_lists():
    labs = {
        "sex": LabValue(value=0),
        "crp": LabValue(value=0.5, unit="mg/L", comparator="<"),
        "wbc": LabValue(value=11.154, unit="10*9/L"),
    }
    prediction = Prediction(
        assessment=uuid4(),
        revision=1,
        action="scored",
        mode="live",
        task="test",
        title="Test",
        model_version="v1",
        model_family="test",
        subject=Subject(identifiers=(Identifier("HOSP", "1"),)),
        moment=NOW,
        known_at=NOW,
        expires_at=NOW,
        streams=Streams(labs=labs, passages=(Passage(text="Dry cough."),)),
        names={"crp": "C-reactive protein", "wbc": "White cells"},
        stale=("wbc",),
        missing=tuple(f"item_{number}" for number in range(1, 61)),
        factors=(
            Factor(text="Dry cough", change=0.2),
            Factor(item="crp", change=-0.1),
            Factor(item="wbc", change=0.05),
            Factor(item="sex", change=-0.01),
        ),
    )
    assert rationale(prediction) == (
        'Raised most by: "Dry cough"; White cells 11.15 ×10^9/L. '
        "Lowered most by: C-reactive protein <0.5 mg/L; Sex female. "
        "Estimated from: Sex, C-reactive protein, White cells, note text. "
        "Not measured recently: White cells. "
        "Missing inputs: Item 1, Item 2, Item 3, Item 4, Item 5, Item 6 and 54 others."
    )
