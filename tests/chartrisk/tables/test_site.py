import json
from datetime import UTC, datetime
from itertools import islice

from chartrisk.demo.cohort import Cohort
from chartrisk.site.folder import create_site


def test_a_task_trains_on_the_site_s_history_and_stays_in_shadow(run, tmp_path, catalogue):
    site = tmp_path / "site"
    create_site(site, "demo")
    history = islice(Cohort(catalogue, 0, datetime.now(UTC)).history(), 500)
    (tmp_path / "history.hl7").write_bytes(b"\n".join(history))
    assert run("import", tmp_path / "history.hl7", "--site", site).status == 0
    # The task's own option is not one of the other family's.
    task = site / "etc/tasks/mycoplasma.toml"
    family = 'family = "attentive_fusion"'
    task.write_text(task.read_text("utf-8").replace(family, family + "\noptions = { epochs = 2 }"), "utf-8")

    done = run("train", "mycoplasma", "--family", "logistic", "--option", "members=1", "--site", site)

    assert done.status == 0, done.err
    model = json.loads(run("models", "list", "--json", "--site", site).out)
    assert (model["family"], model["mode"]) == ("logistic", "shadow")
    assert f"Labelled: {model['examples']}," in done.err
    assert f"chartrisk models promote {model['version']}" in done.out
