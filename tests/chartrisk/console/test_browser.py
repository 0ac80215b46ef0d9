"""Each role's main job on the demo site, in Chromium."""

import re

import pytest

from mappers.wording import percentage
from tests.chartrisk.console.visitors import PASSWORD, Console


@pytest.fixture(scope="module")
def served(browser, demo):
    with demo.serving("--role", "web") as serving, Console.of(demo.folder) as console:
        console.first_link = serving.process.stdout.readline().removeprefix("Console: ").strip()
        yield console


@pytest.fixture(scope="module")
def window(browser):
    """Opens a page with no cookies. The browser must refuse nothing that a page asks for."""
    refusals = []

    def opened(address):
        page = browser.new_page()
        page.on("console", lambda said: refusals.append(said.text) if "Policy" in said.text else None)
        page.goto(address)
        page.get_by_label("New password").fill(PASSWORD)
        page.get_by_label("The same again").fill(PASSWORD)
        return page

    yield opened
    assert refusals == []


@pytest.fixture(scope="module")
def someone(served, window):
    """Each gets an account from the first administrator, who came by the link that `serve` printed."""
    administrator = window(served.first_link)
    administrator.get_by_label("Name").fill("test-administrator")
    press(administrator, "Save and sign in")

    def with_role(role):
        follow(administrator, "Accounts")
        form = administrator.locator("form[action='/accounts/add']")
        form.get_by_label("New account").fill(f"test-{role.replace(' ', '-')}")
        form.get_by_label(role).check()
        press(administrator, "Add account")
        page = window(administrator.locator(".secret").inner_text())
        press(page, "Save and sign in")
        return page

    return with_role


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def open_first_row(page):
    with page.expect_navigation():
        page.locator("tbody a").first.press("Enter")


def shown(page):
    return " ".join(page.locator("main").inner_text().split())


def test_a_clinician_opens_the_patient_at_highest_risk(served, someone):
    page = someone("clinician")
    assert page.get_by_role("navigation", name="Console").get_by_role("link").all_inner_texts() == [
        "Ward list"
    ]
    follow(page, "Mycoplasma")
    open_first_row(page)
    [[number, probability]] = served.sql("""SELECT patient_identifier, probability FROM audit.predictions
        WHERE task = 'mycoplasma' AND is_latest AND action = 'scored' ORDER BY probability DESC LIMIT 1""")
    assert number in shown(page)
    assert percentage(probability) in page.locator(".headline").inner_text()
    assert served.site.tasks["mycoplasma"].intended_use.split(".")[0] in shown(page)
    assert re.search("(raises|lowers) by [0-9.]+ points", shown(page))
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 380

    page.set_viewport_size({"width": 1280, "height": 800})
    address = page.url
    press(page, "Sign out")
    page.go_back()
    assert number not in shown(page)
    page.get_by_label("Name").fill("test-clinician")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    assert (page.url, number in shown(page)) == (address, True)


def test_an_operator_traces_a_message_and_replays_it(served, someone):
    page = someone("operator")
    assert "main HL7" in shown(page)
    [[control_id, number]] = served.sql("""SELECT control_id, message_id FROM audit.prediction_inputs
        JOIN audit.messages USING (message_id) WHERE kind = 'coded' ORDER BY prediction_id LIMIT 1""")
    follow(page, "Messages")
    page.get_by_label("Control id").fill(control_id)
    press(page, "Search")
    open_first_row(page)
    assert re.search("made from this message → results (delivered|superseded)", shown(page))
    assert "Observation value" in shown(page)
    press(page, "Replay")
    assert "queued to be mapped again" in shown(page)
    assert served.sql("SELECT id FROM engine.messages WHERE status = 'pending'") == [(number,)]


def test_a_model_owner_checks_the_gates_rolls_back_and_overrides(served, someone):
    page = someone("model owner")
    open_first_row(page)
    press(page, "Check the gates")
    assert "not met" in shown(page)

    def change(name, override=False):
        page.get_by_role("radio", name=name).check()
        if override:
            page.get_by_label("logged as an override").check()
        page.get_by_label("Reason").fill("a rehearsal")
        press(page, "Apply")

    change("Roll back")
    assert "has no live model now" in shown(page)
    change("Promote")
    assert "has not met these gates" in shown(page)
    page.go_back()
    change("Promote", override=True)
    assert served.sql(
        "SELECT event FROM audit.model_events WHERE actor = 'test-model-owner' ORDER BY event_id"
    ) == [
        ("rolled_back",),
        ("promoted_by_override",),
    ]


def test_an_auditor_opens_a_prediction_verifies_the_chain_and_exports(served, someone):
    page = someone("auditor")
    [[number]] = served.sql("SELECT min(patient_identifier) FROM audit.predictions WHERE action = 'scored'")
    page.get_by_label("Record number").fill(number)
    press(page, "Search")
    open_first_row(page)
    assert re.search(f"{number}.*Values used.*Deliveries delivered", shown(page))
    follow(page, "Chain")
    press(page, "Verify the chain")
    assert "The chain is intact" in shown(page)
    follow(page, "Export")
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    [[count]] = served.sql("SELECT count(*) FROM audit.predictions")
    assert len(started.value.path().read_text().splitlines()) == 1 + count
    follow(page, "Access")
    page.get_by_label("Record number").fill(number)
    press(page, "Search")
    assert "test-auditor console prediction " in shown(page)
