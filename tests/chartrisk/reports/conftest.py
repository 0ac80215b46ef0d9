from types import SimpleNamespace

import msgspec
import pytest
from lxml import html

from inference.evaluation.evidence import Evaluation
from tests.chartrisk.tables.conftest import model, run

__all__ = ["model", "run"]


@pytest.fixture
def evaluate(run, tmp_path):
    """Runs the command, and gives its figures and its page."""

    def command(*arguments):
        done = run("evaluate", *arguments, "--out", tmp_path / "report.html")
        assert done.status == 0, done.err
        page = html.fromstring((tmp_path / "report.html").read_text("utf-8"))
        figures = msgspec.json.decode((tmp_path / "report.json").read_bytes(), type=Evaluation)
        return SimpleNamespace(figures=figures, page=page, text=page.body.text_content(), out=done.out)

    return command
