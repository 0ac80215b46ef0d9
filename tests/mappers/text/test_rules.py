import shutil

import msgspec
import pytest

from chartrisk.site.text_rules import load_text_rules
from mappers.errors import SettingsError
from mappers.task import TextPolicy
from mappers.text.rules import TextRules
from mappers.text.stream import TextReader
from tests.mappers.text.notes import note, text_of, values_of


@pytest.fixture
def site(etc, tmp_path):
    shutil.copytree(etc / "text", tmp_path / "text")
    return tmp_path


def test_the_shipped_rules_name_only_catalogue_items(rules, catalogue):
    assert rules.item_keys - catalogue.items.keys() == set()


def test_rules_survive_a_bundles_json(rules):
    assert msgspec.json.decode(msgspec.json.encode(rules), type=TextRules) == rules


def test_a_sites_own_file_adds_a_language(site, catalogue):
    russian = 'sections.diagnosis.headings = ["Диагноз"]\r\nitems.heart_rate.names = ["ЧСС", "(a+)+$"]\r\n'
    (site / "text" / "russian.toml").write_bytes(russian.encode("utf-8-sig"))
    reader = TextReader(load_text_rules(site), catalogue.items, TextPolicy())
    stream = reader.read([note("Кашель, чсс 90, HR 91. ДИАГНОЗ: пневмония")])
    assert (text_of(stream), values_of(stream)) == ("Кашель.", "heart_rate=90 heart_rate=91")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[numbers", "line 1|end of document"),
        ('numbers.link = ["is"]', "unknown field `link`"),
        ('numbers.links = "is"', "Expected `array`"),
        ('numbers.links = [" "]', "numbers.links"),
        ('items.pulse.names = ["ЧСС"]', "the catalogue has no item pulse"),
        ('note_types.letter.section = "letters"', "no file defines the section letters"),
        ("sections.plan.safe = true", "gives sections.plan.safe another value"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_file_and_cause(site, catalogue, content, cause):
    (site / "text" / "ward.toml").write_text(content, encoding="utf-8")
    with pytest.raises(SettingsError, match=rf"ward\.toml: .*({cause})"):
        load_text_rules(site, catalogue.items)


def test_a_site_without_rules_is_told_how_to_get_them(tmp_path):
    with pytest.raises(SettingsError, match="holds no text rules"):
        load_text_rules(tmp_path)
