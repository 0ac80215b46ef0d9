import base64
import csv
import io
import re
from datetime import timedelta
from hashlib import sha256

import lxml.html
import pytest

from chartrisk.console import calls
from chartrisk.console.access.viewer import ROLES
from chartrisk.console.pages import searching
from chartrisk.console.pages.clinical.encounter import marked
from chartrisk.registry import changes, comparison
from chartrisk.reports.history import evaluate_site
from chartrisk.reports.plan import Plan
from db.models import Change
from db.reports import save_report
from mappers.prediction import Factor
from tests.chartrisk.console.reports import store_report
from tests.chartrisk.console.visitors import Console, links, words
from tests.chartrisk.sites import SiteFolder
from tests.hospital import Child, segment

NUMBER = r"\d%"


@pytest.fixture(scope="module")
def console(copy_trained):
    with Console.of(copy_trained().folder) as console:
        yield console


@pytest.fixture(scope="module")
def anyone(console):
    return console.visitor(*ROLES)


def arrives(console, number, crp=95, **admission):
    child = Child.here_now(number)
    child.result = console.hears(child.admit(**admission), child.labs(10, crp=crp, wbc=9))
    return child


def encounter_of(visitor, child):
    return links(visitor.submit("/ward/find", number=child.number), "/ward/result/")[0]


def row_of(page, child):
    rows = (" ".join(row.text_content().split()) for row in lxml.html.fromstring(page.text).iter("tr"))
    [row] = [row for row in rows if child.number in row]
    return row


def test_the_ward_list_is_by_risk_and_follows_transfers(console, anyone):
    low, high, moved = (
        arrives(console, number, crp, location="PINE^1")
        for number, crp in (("RANK-1", 5), ("RANK-2", 150), ("RANK-3", 60))
    )
    assert re.findall(r"RANK-\d", words(anyone.get("/ward"))) == [high.number, moved.number, low.number]
    console.hears(moved.adt("A02", 30, location="OAK^2"), low.discharge(40))
    assert re.findall(r"RANK-\d", words(anyone.get("/ward?place=pine"))) == [high.number]
    page = anyone.get("/ward")
    assert "OAK" in row_of(page, moved)
    assert "Stay ended" in row_of(page, low)
    assert page.headers["refresh"] == "120; url=/ward?refreshed=1"


def test_the_encounter_page_shows_the_logged_number_its_inputs_and_its_course(console, anyone):
    child = arrives(console, "COURSE", crp=20)
    console.hears(child.labs(20, crp=70), child.note(25, "Wet cough since Monday."))
    before, last = console.sql(
        "SELECT probability FROM audit.predictions WHERE patient_identifier = 'COURSE' ORDER BY prediction_id"
    )
    page = anyone.get(encounter_of(anyone, child))
    assert lxml.html.fromstring(page.text).find_class("headline")[0].text.strip() == f"{last[0]:.1%}"
    for shown in ("70 mg/L", f"{before[0]:.1%} replaced", "Too few outcomes"):
        assert shown in words(page)
    [note] = lxml.html.fromstring(page.text).find_class("note")
    assert (note.text_content(), note.findtext("mark")) == (
        "Wet cough since Monday.",
        "Wet cough since Monday",
    )
    assert re.search("Missing [^.]*emperature", words(page))


def test_a_corrected_name_shows_although_the_number_stays(console, anyone):
    child = arrives(console, "RENAMED")
    console.hears(child.adt("A08", 30, pid={5: "TEST^CORRECTED"}))
    assert "CORRECTED" in row_of(anyone.get("/ward"), child)
    assert "CORRECTED" in words(anyone.get(encounter_of(anyone, child)))


def test_a_stay_that_only_a_result_has_mentioned_keeps_its_number(console, anyone):
    child = Child.here_now("UNADMITTED")
    visit = segment("PV1", {1: 1, 2: "I", 19: child.visit, 44: child.stamp(0)}).encode()
    console.hears(re.sub(rb"PV1[^\r]*", visit, child.labs(10, crp=95, wbc=9)))
    assert re.search(NUMBER, row_of(anyone.get("/ward"), child))


def test_a_withdrawn_result_shows_no_number(console, anyone):
    child = arrives(console, "CANCELLED")
    address = encounter_of(anyone, child)
    console.hears(child.adt("A11", 30))
    assert "Withdrawn" in words(anyone.get(address))
    assert not re.search(NUMBER, words(anyone.get(address)) + row_of(anyone.get("/ward"), child))
    assert "probability" not in console.script("clinician").get(address).text


def test_an_abstention_says_what_is_missing_and_shows_no_input(console, anyone):
    child = Child.here_now("ABSTAINED")
    console.hears(child.admit(), child.note(5, "Wheeze since Monday."))
    page = words(anyone.get(encounter_of(anyone, child)))
    assert re.search("No estimate .* Missing: C-reactive protein", page)
    assert "Wheeze" not in page


def test_an_expired_result_shows_no_current_number(console, anyone, monkeypatch):
    child = arrives(console, "EXPIRED")
    address, clock = encounter_of(anyone, child), calls.clock
    monkeypatch.setattr(calls, "clock", lambda on: clock(on) + timedelta(hours=24, seconds=-60))
    assert int(anyone.get(address).headers["refresh"].split(";")[0]) <= 61
    monkeypatch.setattr(calls, "clock", lambda on: clock(on) + timedelta(hours=25))
    row = row_of(anyone.get("/ward"), child)
    assert "expired" in row
    assert not re.search(NUMBER, row + words(anyone.get(address)).partition("Expired estimates")[0])
    assert console.script("clinician").get(address).json()["result"]["risks"] == []


def test_a_recalled_model_shows_no_number_even_before_the_scorer_has_withdrawn_it(console, anyone):
    address = encounter_of(anyone, arrives(console, "RECALLED"))
    [[version]] = console.sql("SELECT version FROM engine.models")
    with console.engine.begin() as connection:
        changes.recall(connection, version, Change("a test", "a test"))
    page = words(anyone.get(address))
    console.sql("UPDATE engine.models SET mode = 'live'")
    assert "the model was recalled" in page
    assert not re.search(NUMBER, page)


def test_clinicians_never_see_a_shadow_result(console, anyone):
    console.sql("UPDATE engine.models SET mode = 'shadow'")
    child = arrives(console, "SHADOW")
    [[assessment]] = console.sql(
        "SELECT assessment FROM audit.predictions WHERE patient_identifier = 'SHADOW' AND mode = 'shadow'"
    )
    try:
        assert "SHADOW" not in anyone.get("/ward?task=fever").text
        assert "No result" in words(anyone.submit("/ward/find", number=child.number))
        assert anyone.get(f"/ward/result/{assessment}").status_code == 404
    finally:
        console.sql("UPDATE engine.models SET mode = 'live'")


def test_a_sign_in_for_one_patient_cannot_read_another_of_the_same_chart(console, anyone):
    one, twin = arrives(console, "TWIN-1"), arrives(console, "TWIN-2")
    merge = console.hears(one.absorb(twin, 20))
    page = anyone.submit("/identities/find", number=twin.number)
    assert "HOSP|TWIN-2 into HOSP|TWIN-1" in words(page)
    anyone.submit(f"{page.url.path}/unmerge", retired="HOSP|TWIN-2", message=merge, reason="twins")
    console.work()
    assert "No merge stands" in words(anyone.get(page.url.path))

    [[own], [other]] = console.sql("SELECT id FROM engine.identifiers WHERE value ~ 'TWIN' ORDER BY value")
    framed = console.visitor("clinician", patient=own, framed_by=("https://ehr.example",))
    page = framed.get(f"/ward/patient/{own}")
    assert page.headers["content-security-policy"].endswith("frame-ancestors https://ehr.example")
    assert len(re.findall(NUMBER, words(page))) == 1
    assert "withdrawn" in row_of(page, twin)
    assert framed.get(encounter_of(anyone, one)).status_code == 200
    for address in (encounter_of(anyone, twin), f"/ward/patient/{other}"):
        assert framed.get(address).status_code == 404


def test_each_view_is_logged_by_opaque_id_and_no_address_names_a_patient(console, anyone):
    child, visitor = arrives(console, "PRIVATE"), console.visitor(*ROLES)
    [[patient]] = console.sql("SELECT id FROM engine.identifiers WHERE value = 'PRIVATE'")
    searches = ("/ward/find", "/identities/find", "/messages", "/predictions", "/access")
    pages = [visitor.submit(path, number="PRIVATE") for path in searches]
    pages += [
        visitor.get(links(pages[0], "/ward/result")[0]),
        visitor.get(links(pages[3], "/predictions/")[0]),
    ]
    pages += [visitor.get(path) for path in ("/ward", f"/messages/{child.result}")]
    for page in pages:
        assert "PRIVATE" in page.text
        title = lxml.html.fromstring(page.text).findtext("head/title")
        assert "PRIVATE" not in str([page.url, title, links(page, "")])
    seen = console.seen_by(visitor)
    assert [f"patient {patient}" in target.split(", ") for _, target in seen] == [True] * len(pages)
    assert "PRIVATE" not in str(seen)
    assert words(anyone.submit("/access", number="PRIVATE", actor=visitor.name)).count(visitor.name) == len(
        pages
    )


def test_markup_and_formulas_stay_text(console, anyone):
    markup = '"><i id=planted>x</i>'
    child = Child.here_now("=1+1")
    named = {"pid": {5: markup}, "location": markup}
    last = console.hears(
        child.admit(**named),
        child.labs(10, crp=90),
        child.note(20, f"Cough {markup}."),
        child.oru(30, f"OBX|1|NM|{markup}^{markup}^L||1|{markup}|||||F"),
    )
    prediction = links(anyone.submit("/predictions", number=child.number), "/predictions/")[0]
    addresses = ["/ward", encounter_of(anyone, child), prediction, "/codes", f"/messages/{last}"]
    for page in [*map(anyone.get, addresses), anyone.submit("/identities/find", number=child.number)]:
        assert "<i id=planted>x</i>" in words(page), page.url
        assert not lxml.html.fromstring(page.text).xpath("//i"), page.url
    for address in ("/ward?place=", "/ward?task=", "/messages?type=", "/access?actor=", "/login?then="):
        assert not lxml.html.fromstring(anyone.get(address + markup).text).xpath("//i"), address
    exported = anyone.submit("/export", view="predictions", identifiers="true").content.decode("utf-8-sig")
    assert "'=1+1" in [row["patient_identifier"] for row in csv.DictReader(io.StringIO(exported))]
    assert "=1+1" not in anyone.submit("/export", view="predictions").text
    assert not list(console.site.folder.glob(".export*"))


def test_phrases_are_marked_as_whole_words_and_no_text_is_lost():
    cough, wet, chinese = (Factor(text=text, change=0.1) for text in ("cough", "wet cough (x2)", "咳嗽"))
    pieces = marked(
        "hiccough, wet cough (x2), cough 干咳嗽", [cough, wet, chinese, Factor(item="crp", change=1)]
    )
    assert pieces == [
        ("hiccough, ", None),
        ("wet cough (x2)", wet),
        (", ", None),
        ("cough", cough),
        (" 干", None),
        ("咳嗽", chinese),
    ]


def test_a_message_is_labelled_and_traced_to_its_delivery(console, anyone):
    page = words(anyone.get(f"/messages/{arrives(console, 'TRACED').result}"))
    assert "PID-3 Patient identifier list TRACED^^^HOSP^MR" in page
    assert "lab crp 95 mg/L final" in page
    assert re.search("scored fever Prediction .* made from this message → results delivered", page)


def test_an_unreadable_message_can_be_seen_downloaded_and_replayed(console, anyone):
    raw = b"not HL7 \xff"
    number = console.hears(raw)
    assert f"/messages/{number}" in links(anyone.get("/messages?status=failed"), "/messages/")
    assert "does not start with an MSH" in words(anyone.get(f"/messages/{number}"))
    assert anyone.get(f"/messages/{number}/raw").content == raw
    assert "mapped again: 1." in words(anyone.submit("/messages/replay", which="failed"))
    assert "mapped again" not in words(anyone.get("/status"))


def test_an_unmapped_code_is_drafted_confirmed_and_replayed(console, anyone):
    child = Child.here_now("LOCAL")
    console.hears(child.admit(), child.oru(10, "OBX|1|NM|X77^C-reactive protein^L||88|mg/L|||||F"))
    for address in ("/codes", "/codes?all=1"):
        assert "1 C-reactive protein X77 L mg/L main" in words(anyone.get(address))
        assert 'name="item" value="crp"' in anyone.get(address).text
    anyone.submit("/codes/draft")
    path = console.site.etc / "code-maps/site.csv"
    path.write_text(path.read_text().replace("\n,crp,", "\nyes,crp,"))
    assert "mapped; replay it" in words(anyone.get("/codes"))
    anyone.submit("/messages/replay", which="unmapped")
    console.work()
    assert "X77" not in words(anyone.get("/codes"))
    assert "88 mg/L" in words(anyone.get(encounter_of(anyone, child)))


def test_an_operator_confirms_a_code_on_the_page_and_a_wrong_one_is_refused(console, anyone):
    child = Child.here_now("LOCAL2")
    console.hears(child.admit(), child.oru(10, "OBX|1|NM|007^Marker^L||7.7|odd|||||F"))
    sent = {"source": "main", "system": "L", "code": "007", "name": "=Marker", "sent_unit": "odd"}
    for wrong in ({"item": "crpp"}, {"item": "crp", "unit": "mmHg"}):
        assert anyone.submit("/codes/confirm", **sent, **wrong).status_code == 400
    assert "mapped; replay it" in words(anyone.submit("/codes/confirm", **sent, item="crp", unit="mg/dL"))
    assert anyone.submit("/codes/confirm", **sent, item="wbc").status_code == 400
    assert ",=" not in (console.site.etc / "code-maps/console.csv").read_text()
    anyone.submit("/messages/replay", which="unmapped")
    console.work()
    assert "77 mg/L" in words(anyone.get(encounter_of(anyone, child)))


def test_a_refused_delivery_is_shown_and_retried(console, anyone):
    child = arrives(console, "REFUSED")
    console.sql("""INSERT INTO engine.outbox (destination, assessment, prediction, state, due_at, attempts)
        SELECT 'results', assessment, prediction_id, 'dead', NULL, 1 FROM audit.predictions
        WHERE patient_identifier = 'REFUSED'""")
    assert "results has refused 1 results" in words(anyone.get("/status"))
    assert "dead" in row_of(anyone.get("/deliveries?state=dead"), child)
    anyone.submit("/deliveries/retry")
    console.work()
    assert "Nothing waits" in words(anyone.get("/deliveries"))


def test_paging_through_stretches_finds_each_message_once(console, monkeypatch):
    monkeypatch.setattr(searching, "STRETCH", 220)
    script, found = console.script("operator"), []
    [[today]] = console.sql("SELECT current_date")
    address = f"/messages?type=adt^a03&since={today - timedelta(days=1)}&until={today + timedelta(days=1)}"
    while address:
        page = script.get(address).json()["found"]
        found, address = found + [(row["id"],) for row in page["rows"]], page["older"]
    assert found == console.sql("SELECT id FROM engine.messages WHERE type ~ 'A03' ORDER BY id DESC")
    assert len(found) > 2 * searching.ROWS
    for period in (f"until={today - timedelta(days=2)}", f"since={today + timedelta(days=2)}"):
        assert script.get(f"/messages?{period}").json()["found"]["rows"] == []


def test_monitoring_and_evaluation_reports_reach_the_model_page_and_the_clinician(console, anyone):
    address = encounter_of(anyone, arrives(console, "MONITORED"))
    [[version]] = console.sql("SELECT version FROM engine.models")
    made = store_report(console, version)
    evaluation = evaluate_site(
        console.site,
        console.engine,
        "fever",
        model=console.site.tasks["fever"].model,
        plan=Plan(folds=2, repeats=None, each_stream=False),
        seed=0,
        progress=lambda *_: None,
    )
    with console.engine.begin() as connection:
        save_report(connection, "evaluation", "fever", None, evaluation)
    auroc = made.accuracy.groups[0].metrics["auroc"]
    page = anyone.get(f"/models/{version}")
    for shown in (anyone.get(address), anyone.get("/models"), page):
        assert f"{auroc.value:.2f} ({auroc.low:.2f} to {auroc.high:.2f})" in words(shown)
    assert {"Reliability curve", "Deciles of crp"} <= set(
        lxml.html.fromstring(page.text).xpath("//svg/title/text()")
    )
    report = anyone.get(links(page, "/models/evaluations/")[0])
    style = base64.b64encode(
        sha256(lxml.html.fromstring(report.text).findtext("head/style").encode()).digest()
    )
    assert f"style-src 'sha256-{style.decode()}';" in report.headers["content-security-policy"]


def test_a_shadow_model_stands_beside_the_live_one_until_it_is_recalled(console, anyone, monkeypatch):
    [[live]] = console.sql("SELECT version FROM engine.models")
    console.sql("""INSERT INTO engine.models (version, task, mode, manifest, definition)
        SELECT 'abcd', task, 'shadow', manifest, definition FROM engine.models""")
    for version in (live, "abcd"):
        store_report(console, version)
    assert re.search(r"Shadow 120 0\.\d\d .* Live 120 0\.\d\d", words(anyone.get("/models/abcd")))
    assert "No stay that both models have scored" in words(anyone.submit("/models/abcd/compare"))
    row = comparison.Compared(metric="auroc", first=0.8, second=0.75, low=-0.01, high=0.11)
    compared = comparison.Comparison(first="abcd", second=live, stays=40, rows=[row])
    monkeypatch.setattr(comparison, "compare_models", lambda *_: compared)
    assert "AUROC 0.800 0.750 +0.050 -0.010 to +0.110" in words(anyone.submit("/models/abcd/compare"))

    assert "is not live" in words(anyone.submit("/models/abcd/change", change="rollback", reason="a test"))
    assert "Fill in the reason" in words(anyone.submit("/models/abcd/change", change="recall", reason=" "))
    assert "never go live" in words(anyone.submit("/models/abcd/change", change="recall", reason="a test"))
    for change, is_paused in (("pause", True), ("resume", False)):
        anyone.submit(f"/models/{live}/change", change=change, reason="a test")
        assert ("task is paused" in words(anyone.get("/ward"))) == is_paused


def test_a_number_of_two_authorities_is_not_guessed(console, anyone):
    here, there = Child.here_now("SHARED"), Child.here_now("SHARED", born="20190301")
    there.identifiers = "SHARED^^^OTHER^MR"
    console.hears(*(one for child in (here, there) for one in (child.admit(), child.labs(10, crp=50))))
    pages = [words(anyone.get(one)) for one in links(anyone.submit("/ward/find", number="SHARED"), "/ward/")]
    assert [re.findall(r"born (\S+)", page) for page in pages] == [["2020-01-15"], ["2019-03-01"]]
    assert "2019-03-01" in words(anyone.submit("/ward/find", number=" OTHER|SHARED "))


def test_a_purged_patient_is_gone_from_every_page_but_the_entry_stays(console, anyone):
    child = arrives(console, "PURGED")
    addresses = [encounter_of(anyone, child), f"/messages/{child.result}"]
    [prediction] = links(anyone.submit("/predictions", number=child.number), "/predictions/")
    SiteFolder(console.site.folder).run(
        "audit", "purge", child.number, "--reason", "asked", "--force", "--yes"
    )
    assert [anyone.get(one).status_code for one in addresses] == [404, 404]
    assert "purged with the inputs" in words(anyone.get(prediction))
    for address in (prediction, "/predictions", "/access", "/ward"):
        assert child.number not in words(anyone.get(address))


@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("/messages?since=tomorrow", 400, "“since” cannot be read"),
        ("/messages?until=9999-12-31", 400, "year from 1900"),
        ("/messages?patient=99999999999999999999", 400, "cannot be read"),
        ("/predictions?mode=other", 400, "“mode” cannot be read"),
        ("/ward?page=0", 400, "“page” cannot be read"),
        ("/ward?task=%%0000%ff&place=%00%25", 200, "No assessed patient"),
        ("/messages/999999999999999999", 404, "no such message"),
        ("/predictions/1", 404, "no such prediction"),
        ("/models/%00", 404, "no such model"),
    ],
)
def test_a_bad_address_gets_a_clear_answer(anyone, address, status, said):
    page = anyone.get(address)
    assert (page.status_code, said in words(page)) == (status, True), words(page)
