import subprocess
import sys
import zipfile

import msgspec
import numpy as np
import pytest

from inference.bundle import CHECKSUMS, MANIFEST, Bundle
from mappers.errors import ChartriskError
from tests.inference.cohort import INPUTS, cohort, risks, streams


def test_a_saved_bundle_predicts_as_before(fusion, tmp_path):
    fusion.save(tmp_path / "model")
    loaded = Bundle.load(tmp_path / "model")
    rows = [example.streams for example in cohort(20, seed=1)]
    assert loaded == fusion
    assert np.array_equal(risks(loaded, rows), risks(fusion, rows))


def test_a_new_process_scores_a_saved_bundle_in_silence(fusion, tmp_path):
    fusion.save(tmp_path / "model")
    code = (
        "import sys, pathlib; from inference.bundle import Bundle; from inference.scoring import Scorer; "
        "from mappers.streams import Streams; bundle = Bundle.load(pathlib.Path(sys.argv[1])); "
        "print(Scorer(bundle, 'fp32').score([Streams(given=('wheezing',))])[0].probabilities['event'])"
    )
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "model"], capture_output=True, text=True)
    assert result.stderr == ""
    assert float(result.stdout) == pytest.approx(risks(fusion, [streams("wheezing")]).item(), abs=1e-5)


def test_the_manifest_says_what_was_trained_on(fusion):
    manifest = fusion.manifest
    ages = [example.streams.labs["age"].value for example in cohort()]
    assert (manifest.inputs, manifest.ages, manifest.synthetic) == (INPUTS, (min(ages), max(ages)), True)
    assert manifest.counts.classes == {"event": sum(len(example.labels) for example in cohort())}
    assert (manifest.counts.examples, manifest.counts.held_out) == (200, 40)


def test_an_attachment_lies_under_the_hash(fusion):
    files = {name: data for name, data in fusion.files.items() if name not in (MANIFEST, CHECKSUMS)}
    assert files["note"] == b"kept"
    assert Bundle.build(fusion.manifest, files).version == fusion.version
    assert Bundle.build(fusion.manifest, files | {"note": b"other"}).version != fusion.version


def test_any_altered_missing_or_added_file_is_refused(fusion):
    damaged = [fusion.files | {"extra": b""}]
    for name, data in fusion.files.items():
        damaged.append(fusion.files | {name: data[:-1] + bytes([data[-1] ^ 1])})
        damaged.append({other: data for other, data in fusion.files.items() if other != name})
    for files in damaged:
        with pytest.raises(ChartriskError, match="damaged"):
            Bundle.from_files(files)


def test_a_later_format_is_named_as_such(fusion):
    files = {name: data for name, data in fusion.files.items() if name != CHECKSUMS}
    later = Bundle.build(msgspec.structs.replace(fusion.manifest, format=2), files)
    with pytest.raises(ChartriskError, match="has format 2"):
        Bundle.from_files(later.files)


def test_a_file_that_is_no_whole_bundle_gives_a_clear_error(fusion, tmp_path):
    path = tmp_path / "model"
    with pytest.raises(ChartriskError, match="No such file"):
        Bundle.load(path)
    fusion.save(path)
    whole = path.read_bytes()
    for content in (b"", b"age,label\n", whole[: len(whole) // 2], whole[:5000] + b"xxxx" + whole[5004:]):
        path.write_bytes(content)
        with pytest.raises(ChartriskError, match="damaged"):
            Bundle.load(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("large", bytes(10**6))
    with pytest.raises(ChartriskError, match="not a model"):
        Bundle.load(path)


def test_saving_where_no_file_can_go_gives_a_clear_error_and_leaves_nothing(fusion, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(ChartriskError, match="Cannot write"):
        fusion.save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_bundles_and_the_list_of_families_need_no_model_library():
    code = "import sys, inference.bundle, inference.families; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
