"""Messages in sequence, through to the chart, which shows that their keys and versions fit together."""

import pytest

from mappers.chart.resolve import resolve
from tests.mappers.hl7.samples import adt, at, mapped, message, msh, obr, obx, pid, pv1


def stays(catalogue, *messages):
    return resolve([fact for raw in messages for fact in mapped(catalogue, raw).facts], at(23)).stays


@pytest.mark.parametrize(
    ("first", "then", "standing"),
    [
        ("P", [obr(), obx("9")], [(9, "final")]),
        ("F", [obr(), obx("9", f11="P")], [(5, "final")]),
        ("F", [obr(), obx("9", f11="C", f14="202403010930")], [(9, "corrected")]),
        ("P", [obr(), obx("", f11="U")], [(5, "final")]),
        ("F", [obr(), obx('""')], [(None, "final")]),
        ("F", [obr(), obx("5", f11="W")], []),
        ("F", [obr(f25="X")], []),
        ("F", ["ORC|OC|P1|F1"], []),
        ("F", [obr(), obx("9", f14="202403011100")], [(5, "final"), (9, "final")]),
    ],
)
def test_a_later_message_acts_on_the_earlier_result_in_any_order_of_arrival(catalogue, first, then, standing):
    messages = [
        adt("A01", pv1(f44="202403010800"), f7="202403010800"),
        message(msh(), pid(), obr(), obx("5", f11=first)),
        message(msh(f7="202403011300"), pid(), *then),
    ]
    for arrival in (messages, messages[::-1]):
        (stay,) = stays(catalogue, *arrival)
        assert [(lab.value, lab.status) for lab in stay.labs] == standing
