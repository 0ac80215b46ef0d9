"""The codes and units that the catalogue lacks."""

from collections import Counter
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from chartrisk.console.calls import Call
from chartrisk.console.pages.operations.status import OPERATOR
from chartrisk.console.pages.searching import ROWS
from chartrisk.console.routing import Pages
from chartrisk.site.code_maps import confirm, write_draft
from db.connection import Lock, lock
from db.console.logs import recent_skips
from db.messages import count_unmapped
from mappers.facts import Code
from mappers.labs.suggest import Unmapped, suggest

pages = Pages()

_RECENT_MESSAGES = 5000
_DRAFT = "code-maps/site.csv"
_CONFIRMED = "code-maps/console.csv"

_suggest = lru_cache(maxsize=4 * ROWS)(suggest)


@pages.get("/codes", OPERATOR)
def unmapped(call: Call) -> Response:
    """Counting in every message takes seconds on a large site, so it is done only when asked for."""
    if is_whole := "all" in call.typed:
        found = count_unmapped(call.connection)
    else:
        skips = recent_skips(call.connection, _RECENT_MESSAGES)
        counts = Counter((source, skip.code, skip.unit or "") for source, skip in skips if skip.code)
        found = [Unmapped(*key, count) for key, count in counts.most_common()]
    catalogue = call.site.reloaded().catalogue
    codes = [
        {
            "unmapped": one,
            "suggestion": _suggest(replace(one, count=0), catalogue),
            "is_mapped_now": not catalogue.read(
                [one.code], "1", one.unit, decimal_mark=None, source=one.source
            ).unmapped,
        }
        for one in found[:ROWS]
    ]
    data = {"codes": codes, "total": len(found), "newest_messages": None if is_whole else _RECENT_MESSAGES}
    return call.page(
        "operations/codes.html", data, draft=_DRAFT, keys=[*catalogue.items, *catalogue.procedures, "ignore"]
    )


class Confirmation(Struct):
    source: str
    item: str
    code: str = ""
    system: str = ""
    name: str = ""
    sent_unit: str = ""
    unit: str = ""


@pages.post("/codes/confirm", OPERATOR)
def confirm_code(call: Call) -> Response:
    site, typed = call.site.reloaded(), call.fields(Confirmation)
    sent = Unmapped(typed.source, Code(typed.code, typed.system, typed.name), typed.sent_unit, 0)
    lock(call.connection, Lock.JOB, _CONFIRMED)
    confirm(site.etc / _CONFIRMED, sent, typed.item.strip(), typed.unit.strip(), site.catalogue)
    call.saw("confirm code", _CONFIRMED)
    return call.done(
        "/codes", f"Confirmed in etc/{_CONFIRMED}. Replay the messages to apply it to earlier results."
    )


@pages.post("/codes/draft", OPERATOR)
def draft(call: Call) -> Response:
    site = call.site.reloaded()
    made = write_draft(site.etc / _DRAFT, count_unmapped(call.connection), site.catalogue)
    call.saw("draft codes", _DRAFT)
    return call.done(
        "/codes", f"Rows added to etc/{_DRAFT}: {made.added}, of which {made.suggested} have a suggestion."
    )
