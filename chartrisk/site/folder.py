"""A site's folder: what the team edits in etc/, and the engine's own state beside it."""

import secrets
import shutil
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from chartrisk.site.knowledge import load_catalogue
from chartrisk.site.settings import Kind, load_settings
from chartrisk.site.tasks import load_tasks
from chartrisk.site.text_rules import load_text_rules
from chartrisk.site.toml_files import require_known
from connectors.mllp.feed import Feed
from mappers.episodes.builder import Definition
from mappers.errors import SettingsError
from mappers.identifiers import Authorities
from mappers.labs.catalogue import Catalogue
from mappers.messages import Context, Format
from mappers.task import ModelChoice, Task
from mappers.text.rules import TextRules

SHIPPED_ETC = Path(__file__).parents[1] / "etc"


def create_site(folder: Path, kind: Kind) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise SettingsError(f"{folder} is not empty. Choose a new folder for the site.")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        # Not copytree, which would also copy the modes of a read-only installation.
        for source in sorted(filter(Path.is_file, SHIPPED_ETC.rglob("*"))):
            copy = folder / "etc" / source.relative_to(SHIPPED_ETC)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        settings = folder / "etc" / "settings.toml"
        settings.write_text(
            settings.read_text("utf-8").replace('kind = "production"', f'kind = "{kind}"'), "utf-8"
        )
        (folder / "secrets").mkdir(mode=0o700)
        (folder / "secrets" / "hook").write_text(secrets.token_urlsafe(32) + "\n")
    except OSError as error:
        raise SettingsError(f"Cannot make a site in {folder}: {error.strerror}.") from None


class Etc:
    """The settings and clinical knowledge in a folder's etc/, each part read when first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.etc = self.folder / "etc"
        self.settings = load_settings(self.folder)
        self.authorities = Authorities(self.settings.authorities)

    @cached_property
    def catalogue(self) -> Catalogue:
        return load_catalogue(self.etc)

    @cached_property
    def text_rules(self) -> TextRules:
        return load_text_rules(self.etc, self.catalogue.items)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return load_tasks(
            self.etc, self.catalogue, self.text_rules, [*self.settings.feeds, *self.settings.sources]
        )

    def definition(self, task: str) -> Definition:
        require_known("task", [task], self.tasks)
        return Definition(task=self.tasks[task], items=self.catalogue.items, text_rules=self.text_rules)

    def model_of(self, task: Task) -> ModelChoice:
        """The task's choice, with an encoder that is a folder of the site found there."""
        encoder = self.folder / (task.model.encoder or "")
        return (
            replace(task.model, encoder=str(encoder))
            if task.model.encoder and encoder.is_dir()
            else task.model
        )

    def context(self, name: str, format: Format) -> Context:
        """How to read the messages of one feed or FHIR source."""
        settings = self.settings
        if format == "fhir":
            source = settings.sources[settings.source_named(name)]
            return replace(self._context(name), zone=source.zone, base_url=source.base_url)
        return self.feed_context(name, settings.feeds[settings.feed_named(name)])

    def feed_context(self, name: str, feed: Feed) -> Context:
        return replace(
            self._context(name),
            zone=feed.zone,
            charset=feed.charset,
            decimal_mark=feed.decimal_mark,
            default_authority=feed.default_authority,
            strict=feed.strict,
        )

    def _context(self, name: str) -> Context:
        is_production = self.settings.kind == "production"
        return Context(
            catalogue=self.catalogue,
            authorities=self.authorities,
            source=name,
            accept_test_data=not is_production,
        )


def is_site(folder: Path) -> bool:
    return (folder / "etc" / "settings.toml").is_file() and not (folder / "etc").samefile(SHIPPED_ETC)


class Site(Etc):
    def __init__(self, folder: Path) -> None:
        if not is_site(folder):
            raise SettingsError(
                f"{folder} is not a site. Name one with --site or CHARTRISK_SITE, "
                "or make one with `chartrisk init`."
            )
        self._stamp = _stamp(folder.resolve() / "etc")
        super().__init__(folder)
        self.state = self.folder / "state"

    def reloaded(self) -> "Site":
        """The site as its files now are. Raises if they have been made wrong."""
        if _stamp(self.etc) == self._stamp:
            return self
        site = Site(self.folder)
        _ = site.catalogue
        return site


def _stamp(etc: Path) -> list[tuple[Path, int]]:
    return [(path, path.lstat().st_mtime_ns) for path in etc.rglob("[!.~]*")]
