"""A monitoring report, as if many made-up stays had matured."""

import random

from msgspec.structs import replace

from chartrisk.monitoring.accuracy import accuracy
from chartrisk.monitoring.prospective import Observed, Row
from chartrisk.monitoring.report import report
from db.connection import clock
from db.reports import save_report

STAYS = 120


def store_report(console, version, key="sick"):
    chance = random.Random(0)
    with console.engine.begin() as connection:
        now = clock(connection)
        rows = [
            Row(
                stay=str(number),
                group=str(number),
                probabilities={key: (risk := chance.random())},
                labels=(key,) * (chance.random() < risk),
                age=None,
                sex=None,
                predicted_at=now,
            )
            for number in range(STAYS)
        ]
        seen = Observed(shape="binary", classes=(key,), rows=rows, scored=STAYS, matured=STAYS, waiting=0)
        made = report(connection, console.site, version, "live", now)
        drift = [
            replace(one, recent=replace(one.reference, deciles=tuple(1.2 * x for x in one.reference.deciles)))
            for one in made.drift
        ]
        made = replace(made, accuracy=accuracy(seen), drift=drift)
        save_report(connection, "monitoring", made.task, version, made)
    return made
