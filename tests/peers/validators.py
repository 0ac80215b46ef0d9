"""Three outside FHIR R4 validators. Each misses faults that another finds."""

import json
from typing import NamedTuple

from tests.peers.programs import HERE, run_node, run_python

_FHIRKIT = """
import json, sys
import fhirkit
print(json.dumps([
    (index, "fhirkit", f"{issue.path}: {issue.message}")
    for index, resource in enumerate(json.load(sys.stdin))
    for issue in fhirkit.validate(json.dumps(resource))
    if issue.severity == "error"
]))
"""


class Problem(NamedTuple):
    position: int
    validator: str
    message: str


def validate(resources):
    """Every error in these resources (dicts). A call costs seconds, so pass them all at once."""
    text = json.dumps(list(resources))
    reports = run_node((HERE / "validate.cjs").read_text(), stdin=text), run_python(_FHIRKIT, stdin=text)
    return sorted(Problem(*problem) for report in reports for problem in json.loads(report))
