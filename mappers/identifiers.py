"""Which identifiers name a patient, and how HL7 assigning authorities meet FHIR identifier systems."""

from collections.abc import Mapping

from mappers.facts import Identifier

MAX_LENGTH = 256

# Types of HL7 table 0203 that do not name one patient: accounts and visits, and the social security,
# licence and insurance numbers that a child is often registered with from a parent.
_SHARED_TYPES = frozenset(
    {"AN", "VN", "SS", "SSN", "SB", "DL", "MA", "MB", "MC", "SN", "HC", "GI", "GN", "TAX"}
)
_SHARED_AUTHORITIES = frozenset(
    {"USSSA", "SSN", "http://hl7.org/fhir/sid/us-ssn", "urn:oid:2.16.840.1.113883.4.1"}
)
_RESOURCE = "resource:"


class Authorities:
    """The site's map from assigning authority to identifier system."""

    def __init__(self, systems: Mapping[str, str]) -> None:
        self._systems = dict(systems)
        self._names = {system: name for name, system in systems.items()}
        self._spellings = {name.casefold(): name for name in systems}

    def __contains__(self, authority: str) -> bool:
        return authority in self._systems

    def spelled(self, authority: str) -> str:
        """The site's own spelling, since one hospital's systems disagree on letter case."""
        return authority if authority in self else self._spellings.get(authority.casefold(), authority)

    def named(self, system: str) -> str:
        """The authority under which an identifier of this system is filed."""
        return self._names.get(system, system)

    def system(self, authority: str) -> str | None:
        """The system to search a FHIR server by, if there is one."""
        if authority in self._systems:
            return self._systems[authority]
        return authority if authority.startswith(("http://", "https://", "urn:")) else None


def names_one_patient(identifier: Identifier, type_code: str = "") -> bool:
    return (
        0 < len(identifier.value) <= MAX_LENGTH
        and 0 < len(identifier.authority) <= MAX_LENGTH
        and type_code.upper() not in _SHARED_TYPES
        and identifier.authority not in _SHARED_AUTHORITIES
        and not _is_placeholder(identifier.value)
    )


def _is_placeholder(value: str) -> bool:
    bare = value.replace("-", "").replace(" ", "").upper()
    return bare in {"", '""', "UNK", "UNKNOWN", "N/A", "NONE"} or (
        len(bare) > 5 and set(bare) in ({"0"}, {"9"})
    )


def resource_identifier(source: str, resource_id: str) -> Identifier:
    """Stands for Patient/<id> on one FHIR source. A Patient resource joins it to the record numbers."""
    return Identifier(_RESOURCE + source, resource_id)


def is_resource_identifier(identifier: Identifier) -> bool:
    return identifier.authority.startswith(_RESOURCE)
