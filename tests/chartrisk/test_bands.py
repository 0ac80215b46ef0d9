from chartrisk.database import open_database
from chartrisk.etl.registry import Registry
from chartrisk.site.folder import Site
from db import models


def test_a_band_s_rate_can_be_changed_without_training_again(trained):
    path = trained.folder / "etc/tasks/fever.toml"
    text, starts = path.read_text(), []
    with open_database(Site(trained.folder)) as database:
        with database.engine.connect() as connection:
            [model] = models.list_models(connection)
        for rate in ("sensitivity = 1", "sensitivity = 0.5", "alert_rate = 0.05"):
            path.write_text(text.replace("from_probability = 0.5", rate))
            presentation = Registry(Site(trained.folder), database.engine).model(model.version).presentation
            starts.append(presentation.bands[-1].from_probability)
            assert (presentation.band(0), presentation.band(1)) == ("low", "raised")
    assert 0 < starts[0] < starts[1] < starts[2] < 1
