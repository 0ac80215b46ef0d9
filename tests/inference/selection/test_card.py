from markdown_it import MarkdownIt
from msgspec.structs import replace

from inference.bundle import CARD
from inference.selection.bands import threshold
from inference.training import train
from mappers.streams import LabValue
from mappers.task import Band, ModelChoice, Outcome, OutcomeClass, Presentation, Task
from tests.inference.cohort import INPUTS, cohort

HEADING = "<b>grade</b> | [given](later) *x*"
RAISED = Band(name="raised", sensitivity=0.85)
TASK = Task(
    name="test",
    title="Test task",
    intended_use="To test the card.",
    outcome=Outcome(classes=(OutcomeClass(key="event", name="Test outcome"),)),
    result=Presentation(bands=(RAISED,)),
)


def test_the_card_gives_the_use_the_figures_and_the_warnings_and_keeps_a_heading_as_text():
    examples = [
        replace(
            one,
            streams=replace(one.streams, labs={**one.streams.labs, HEADING: LabValue(value=len(one.labels))}),
        )
        for one in cohort()
    ]
    bundle = train(
        examples,
        shape="binary",
        classes=["event"],
        inputs={**INPUTS, HEADING: ""},
        model=ModelChoice(family="labs_kernel"),
        language="en",
        synthetic=True,
        task=TASK,
    )
    manifest = bundle.manifest
    page = MarkdownIt("commonmark").enable("table").render(bundle.files[CARD].decode())
    assert HEADING in manifest.cautions[0]
    assert "<li>The input “&lt;b&gt;grade&lt;/b&gt; | [given](later) *x*”" in page
    for wanted in (
        "Test task",
        "To test the card.",
        "synthetic data",
        "<td>labs_kernel</td>",
        "200 examples",
    ):
        assert wanted in page
    assert f"<td>{manifest.validation['log_loss']:.3f}</td>" in page
    assert f"“raised”</td>\n<td>{threshold(RAISED, manifest.quantiles):.3f}</td>" in page
