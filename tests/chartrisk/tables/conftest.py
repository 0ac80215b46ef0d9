import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from chartrisk.cli import main
from tests.chartrisk.tables.visits import QUICK, save, visits


@pytest.fixture(scope="session")
def run():
    """The real command line, in this process so that the libraries load once."""

    def command(*arguments):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        mask = os.umask(0o077)
        argv = patch.object(sys, "argv", ["chartrisk", *map(str, arguments)])
        with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
            main()
        os.umask(mask)
        out.seek(0)
        assert "a fault in chartrisk" not in err.getvalue(), err.getvalue()
        return SimpleNamespace(status=exit.value.code, out=out.read(), err=err.getvalue())

    return command


@pytest.fixture(scope="session")
def model(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    table = save(folder / "visits.csv", visits())
    done = run(
        "train", "--table", table, "--label", "outcome", "--text", "note", "--out", folder / "m", *QUICK
    )
    assert done.status == 0, done.err
    return folder / "m"
