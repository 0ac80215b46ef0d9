"""The `[ehr]` tables. An EHR's table is named after the FHIR source that its patient ids belong to."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from chartrisk.console.access.viewer import Role
from chartrisk.site.toml_files import require_known
from connectors.fhir.settings import FhirSource, rooted
from connectors.oauth.settings import Issuer, Provider, check_url
from mappers.errors import SettingsError
from mappers.fhir.addresses import normal_base
from mappers.task import Section

# These go into a content security policy, where anything more would be another source or directive.
_ORIGIN = re.compile(r"https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?")


class CdsCaller(Issuer, frozen=True, kw_only=True):
    jwks_url: str | None = None
    jwks_file: str | None = None
    # A vendor that hosts many hospitals signs for them all, and names each in this claim.
    tenant: str | None = None
    # The source's address as the EHR gives it, if that is not its base_url.
    fhir_url: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.jwks_url) == bool(self.jwks_file):
            raise ValueError("give either jwks_url or jwks_file")
        for name in ("jwks_url", "fhir_url"):
            if url := getattr(self, name):
                check_url(name, url)


class SmartApp(Provider, frozen=True, kw_only=True):
    scope: str = "launch openid fhirUser patient/Patient.read"
    fhir_url: str | None = None
    # With none, the page opens only in a window of its own.
    frame_origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fhir_url:
            check_url("fhir_url", self.fhir_url)
        for origin in self.frame_origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError('each of frame_origins is like "https://ehr.example.org", with no path or *')
            check_url("frame_origins", origin)


Table = TypeVar("Table", CdsCaller, SmartApp)


class Oidc(Provider, frozen=True, kw_only=True):
    scope: str = "openid profile"
    # The provider's groups that give each role.
    roles: Annotated[dict[Role, tuple[str, ...]], Meta(min_length=1)]
    groups_claim: str = "groups"
    # How the log names a user, so it must be one that users cannot change.
    name_claim: str = "sub"


class Ehr(Section, frozen=True, kw_only=True):
    # The root of our HTTP port, as EHRs and browsers see it.
    public_url: str = ""
    cds_hooks: dict[str, CdsCaller] = {}
    smart: dict[str, SmartApp] = {}
    oidc: Oidc | None = None

    def __post_init__(self) -> None:
        if self.public_url or self.cds_hooks or self.smart or self.oidc:
            check_url("public_url", self.public_url)
            if self.public_url.rstrip("/").count("/") > 2:
                raise ValueError("public_url must have no path")
        callers = [(one.issuer, one.tenant) for one in self.cds_hooks.values()]
        for issuer, tenant in callers:
            if sum(other == issuer and tenant in (None, theirs) for other, theirs in callers) > 1:
                raise ValueError("the cds_hooks tables of one issuer each need a tenant of their own")

    def within(self, folder: Path, sources: Mapping[str, FhirSource]) -> "Ehr":
        """With files taken from the site's folder, and each `fhir_url` filled in from its source."""
        require_known(
            "[ehr.cds_hooks.NAME] and [ehr.smart.NAME] name a source", [*self.cds_hooks, *self.smart], sources
        )

        def placed(tables: Mapping[str, Table]) -> dict[str, Table]:
            urls = {name: one.fhir_url or sources[name].base_url for name, one in tables.items()}
            return {
                name: replace(rooted(tables[name], folder), fhir_url=url and normal_base(url))
                for name, url in urls.items()
            }

        try:
            cds_hooks, smart = placed(self.cds_hooks), placed(self.smart)
        except ValueError as error:
            raise SettingsError(f"[ehr]: {error}; by default it is the source's base_url") from None
        if len({one.fhir_url for one in smart.values()} - {None}) < len(smart):
            raise SettingsError(
                "each [ehr.smart.NAME] needs an address of its own: its source's base_url, or fhir_url"
            )
        return replace(
            rooted(self, folder), public_url=self.public_url.rstrip("/"), cds_hooks=cds_hooks, smart=smart
        )
