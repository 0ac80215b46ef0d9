"""The settings of an outside issuer of tokens."""

from connectors.fhir.settings import FhirSource, Secret, Server, Smart
from mappers.task import Section

# Someone is waiting at a screen, and keys, tokens and one Patient are small.
_TIMEOUT_SECONDS = 5
_MAX_MEGABYTES = 2


def check_url(name: str, url: str) -> None:
    """It is held to the rules of a FHIR server that is sent credentials."""
    try:
        FhirSource(export_hosts=(url,))
    except ValueError:
        raise ValueError(f"{name} must be an https URL with no query, user name or password") from None


class Issuer(Section, frozen=True, kw_only=True):
    # As the `iss` of its tokens spells it.
    issuer: str
    ca_file: str | None = None
    proxy: str | None = None

    def __post_init__(self) -> None:
        _ = self.reach

    @property
    def reach(self) -> Server:
        return Server(
            ca_file=self.ca_file,
            proxy=self.proxy,
            timeout_seconds=_TIMEOUT_SECONDS,
            max_megabytes=_MAX_MEGABYTES,
        )


class Provider(Issuer, frozen=True, kw_only=True):
    """An OpenID provider, and our registration with it. With no secret or key, we are a public client."""

    client_id: str
    secret: Secret | None = None
    key_file: str | None = None
    key_id: str | None = None
    scope: str
    # Where else its discovery document may point, such as "https://keys.example.org".
    other_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url("issuer", self.issuer)
        for host in self.other_hosts:
            check_url("other_hosts", host)
        if self.secret and self.key_file:
            raise ValueError("give either secret or key_file")
        if "openid" not in self.scope.split():
            raise ValueError("scope must include openid, which says who the user is")

    @property
    def signing(self) -> Smart | None:
        return (
            Smart(client_id=self.client_id, key_file=self.key_file, key_id=self.key_id)
            if self.key_file
            else None
        )
