"""The OBX of a microbiology report as one Culture for each isolate."""

import re

from mappers.facts import VOID, Code, Culture
from mappers.hl7.incoming.filing import key_of, read_codes
from mappers.hl7.incoming.groups import Group, Result
from mappers.hl7.incoming.labs import CODED_TYPES, NO_OBSERVATION_TIME, WITHOUT_VALUE
from mappers.labs.catalogue import Procedure

# HL7 table 0074: microbiology, mycobacteriology and mycology.
_MICROBIOLOGY = frozenset({"MB", "MCB", "MYC"})
# The susceptibility flags of HL7 table 0078.
_SUSCEPTIBILITY_FLAGS = frozenset({"S", "I", "R", "MS", "VS", "NS", "SDD"})
_SUSCEPTIBILITY = re.compile(r"suscept|sensitivit(y|ies) panel|\bMIC\b|药敏", re.IGNORECASE)
_ORGANISM = re.compile(r"organism|isolate|(bacteria|fungus) identified|^org\d*\b|菌名", re.IGNORECASE)
_WORDED_TYPES = CODED_TYPES | {"ST", "TX", "FT", ""}


def file_cultures(group: Group, results: list[Result]) -> list[Result]:
    """Returns the results that are no part of a culture."""
    filing, obr = group.filing, group.obr
    catalogue, source = filing.context.catalogue, filing.context.source

    def culture(codes: tuple[Code, ...]) -> Procedure | None:
        procedure = catalogue.procedure(codes, source)
        return procedure if procedure and procedure.culture else None

    ordered = culture(group.codes)
    worded = [result for result in results if result.type in _WORDED_TYPES]
    named = {result: procedure for result in worded if (procedure := culture(result.codes))}
    whole = bool(ordered or obr.get(24).upper() in _MICROBIOLOGY)
    # OBR-26 names the isolate that a susceptibility panel was run on.
    if not (whole or named or obr.raw(26)):
        return results
    unknown = {result for result in results if not catalogue.knows(result.codes, source)}
    tested = {result for result in unknown if result not in named and _is_susceptibility(result)}
    worded = [result for result in worded if result in unknown and result not in tested]
    findings = [result for result in worded if result in named or (whole and _names(result, _ORGANISM))]
    if ordered and not findings:
        findings = [result for result in worded if result.status in VOID or result.keeps_value]
        speaking = {
            result.name for result in worded if any(catalogue.growth(c) is not None for c in _found(result))
        }
        findings = [result for result in worded if result.name in speaking] or findings
    for lines in _isolates(findings):
        _file_isolate(group, lines, named.get(lines[0]) or ordered)

    filed = set(findings)
    rest = []
    for result in results:
        if result in tested:
            filing.skip(result.obx, "it is an antimicrobial susceptibility, which is not used")
        elif result in filed:
            continue
        elif (ordered or (whole and findings)) and result in unknown:
            filing.skip(result.obx, "it is a detail of a culture, not its finding")
        else:
            rest.append(result)
    return rest


def _names(result: Result, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(f"{code.code} {code.display}") for code in result.codes)


def _is_susceptibility(result: Result) -> bool:
    flags = {result.obx.get(8).upper(), result.obx.get(5).upper()}
    return bool(flags & _SUSCEPTIBILITY_FLAGS) or _names(result, _SUSCEPTIBILITY)


def _found(result: Result) -> list[Code]:
    """What the OBX reports: one entry for each coded repeat, or its text."""
    obx = result.obx
    if result.type not in CODED_TYPES:
        return [Code("", display=text)] if (text := obx.text(5).strip()) else []
    repeats = (read_codes(repeat, obx.syntax) for repeat in obx.raw(5).split(obx.syntax.repeat))
    # A standard code says more than a local one.
    return [
        next((code for code in coded if code.system.upper() == "SCT"), coded[0]) for coded in repeats if coded
    ]


def _isolates(findings: list[Result]) -> list[list[Result]]:
    """Lines of text that follow one another under one code and sub-id are one finding."""
    isolates: list[list[Result]] = []
    previous = None
    for result in findings:
        current = (result.name, result.obx.raw(4), result.status) if result.type in ("TX", "FT") else None
        if current and current == previous:
            isolates[-1].append(result)
        else:
            isolates.append([result])
        previous = current
    return isolates


def _file_isolate(group: Group, lines: list[Result], procedure: Procedure | None) -> None:
    filing, first = group.filing, lines[0]
    observed = group.observed(first)
    if observed is None:
        for line in lines:
            filing.skip(line.obx, NO_OBSERVATION_TIME)
        return
    found = [code for line in lines for code in _found(line)]
    if len(lines) > 1 and found:
        found = [Code("", display="\n".join(code.display for code in found))]
    # "No growth" comes with no sub-id, and must give way to the first isolate, and replace it.
    key = f"{group.key}|{key_of('isolate', first.obx.raw(4).strip() or '1')}"
    if group.number is None:
        key += f"|@{observed.timestamp():.0f}"
    stamp = filing.stamp(group.reported, otherwise=observed)
    stamp["released_at"] = max(stamp["released_at"], observed)
    reason = WITHOUT_VALUE.get(first.status, None if found else "the result has no value")
    findings: list[Code | None] = [*found] or [None]
    for finding in findings:
        growth = filing.context.catalogue.growth(finding) if finding and not reason else None
        keeps_value = not found and first.keeps_value
        if growth is None and not keeps_value and first.status != "entered-in-error":
            filing.skip(
                first.obx, reason or "the finding says neither that something grew nor that nothing did"
            )
        unread = [finding.display or finding.code] if finding and not growth else []
        filing.add(
            Culture(
                **stamp,
                key=filing.distinct(key, observed, first.status in VOID),
                codes=tuple(dict.fromkeys(first.codes + group.codes)),
                status=first.status or "registered",
                observed_at=observed,
                item=procedure.key if procedure else None,
                growth=growth,
                organism=finding if growth else None,
                comment="\n".join([*unread, *(line.comment for line in lines if line.comment)]) or None,
                keeps_value=keeps_value,
            )
        )
