"""Takes a body apart into its resources, each with what is needed to follow its references."""

from msgspec import Raw, Struct

from mappers.errors import UnreadableError
from mappers.fhir.addresses import Address, address, base_of, is_id, normal_base
from mappers.fhir.incoming.parsing import Unread, bundle_entry, resource
from mappers.fhir.incoming.resources import Binary, Bundle, BundleEntry, Meta, Resource
from mappers.messages import Skip

MAX_NESTING = 8

# A server makes these itself, so their fullUrls are its own even when a proxy gives it another address.
_REPLIES = frozenset(
    {"searchset", "history", "subscription-notification", "batch-response", "transaction-response"}
)
_REQUESTS = frozenset({"transaction", "batch"})


class Scope(Struct):
    """One Bundle's resources, by the names that a reference can give them."""

    # The bases that mean the source itself.
    homes: set[str]
    by_url: dict[str, "Entry"] = {}
    by_address: dict[tuple[str, str, str], "Entry"] = {}
    # A resource stored with what could be fetched of its attachments.
    fetched: bool = False

    def server(self, base: str) -> str:
        return "" if base in self.homes else base


class Entry(Struct):
    where: str
    resource: Resource
    # Its resourceType.
    kind: str
    scope: Scope
    # The security labels and tags of the resource and of all that encloses it.
    labels: frozenset[str]
    # The id by which its server knows it, if any.
    id: str = ""
    # Its fullUrl, or "#id" if it is contained.
    url: str = ""
    # The base of another server, or "" for the source itself.
    server: str = ""
    container: "Entry | None" = None
    contained: dict[str, "Entry"] | None = None
    # The report or panel that lists it.
    parent: "Entry | None" = None
    key: str = ""


class Deletion(Struct, frozen=True):
    where: str
    target: Address
    # When it was deleted, if the Bundle says.
    time: str


class Contents:
    """The resources of one body, in the order in which to map them."""

    def __init__(self, raw: bytes, base_url: str | None) -> None:
        self.entries: list[Entry] = []
        self.deletions: list[Deletion] = []
        self.skips: list[Skip] = []
        self._homes = {normal_base(base_url)} if base_url else set()
        found = resource(raw)
        if isinstance(found, Bundle):
            self._unpack(found, "Bundle", frozenset(), 1)
        else:
            labels = _labels(found.meta, frozenset())
            self.entries.append(Entry("", found, _kind(found), Scope(self._homes), labels, str(found.id)))

    def _unpack(self, bundle: Bundle, path: str, labels: frozenset[str], depth: int) -> None:
        if depth > MAX_NESTING:
            raise UnreadableError(f"Bundles are nested more than {MAX_NESTING} deep")
        if not bundle.entry:
            self.skips.append(Skip(path if depth > 1 else "", "the Bundle has no entries"))
        labels = _labels(bundle.meta, labels)
        scope = Scope(set(self._homes))
        own: list[Entry] = []
        # A history lists the newest version first.
        newer: set[tuple[str, str]] = set()
        for index, raw in enumerate(bundle.entry):
            where = f"{path}.entry[{index}]"
            try:
                item, found = bundle_entry(raw)
                if item.modifier_extension:
                    raise UnreadableError("the entry has a modifierExtension whose meaning is unknown")
                if item.request.method == "DELETE":
                    self._delete(item, bundle, where, scope, newer)
                elif found is None:
                    raise UnreadableError("the entry holds no resource")
                elif isinstance(found, Bundle):
                    self._unpack(found, f"{where}.resource", labels, depth + 1)
                else:
                    kind, own_labels = _kind(found), _labels(found.meta, labels)
                    own_id = _id(found, item, bundle)
                    own.append(Entry(where, found, kind, scope, own_labels, own_id, item.full_url))
                    if bundle.type == "history":
                        newer.add((kind, own_id))
            except UnreadableError as error:
                self.skips.append(Skip(where, str(error)))
        if bundle.type == "history":
            own.reverse()
        _index(own, scope, bundle.type)
        self.entries += own

    def _delete(
        self, item: BundleEntry, bundle: Bundle, where: str, scope: Scope, newer: set[tuple[str, str]]
    ) -> None:
        target = address(item.request.url) or address(item.full_url)
        if target is None:
            raise UnreadableError("the DELETE does not name one resource by its type and id")
        if bundle.type not in _REPLIES and target.base and scope.server(target.base):
            raise UnreadableError("the DELETE is for another server")
        if (target.type, target.id) in newer:
            raise UnreadableError("the resource was deleted, but the Bundle has a later version")
        time = item.response.last_modified or bundle.timestamp or bundle.meta.last_updated
        self.deletions.append(Deletion(where, target, time))


def contained(entry: Entry) -> dict[str, Entry]:
    """What "#id" can name from inside this resource. One that cannot be read is as good as absent."""
    outer = entry.container or entry
    if outer.contained is None:
        outer.contained = {}
        for index, raw in enumerate(outer.resource.contained):
            if found := _inner(raw):
                where = f"{outer.where or outer.kind}.contained[{index}]"
                labels, url = _labels(found.meta, outer.labels), f"#{found.id}"
                outer.contained[url] = Entry(
                    where, found, _kind(found), outer.scope, labels, "", url, outer.server, outer
                )
    return outer.contained


def _inner(raw: Raw) -> Resource | None:
    try:
        found = resource(raw)
    except UnreadableError:
        return None
    return None if isinstance(found, Bundle) else found


def _kind(found: Resource) -> str:
    return found.type if isinstance(found, Unread) else type(found).__name__


def _id(found: Resource, item: BundleEntry, bundle: Bundle) -> str:
    own = str(found.id)
    if not own:
        named = address(item.full_url) or (
            address(item.request.url) if item.request.method == "PUT" else None
        )
        return named.id if named and named.type == _kind(found) else ""
    # A server ignores the id of a resource that is POSTed, so senders give "1" to every patient.
    posted = item.request.method == "POST" and bundle.type in _REQUESTS
    return (
        "" if posted and item.full_url.startswith("urn:") and not item.full_url.endswith(f":{own}") else own
    )


def _index(entries: list[Entry], scope: Scope, bundle_type: str) -> None:
    primary = [entry for entry in entries if not isinstance(entry.resource, Binary)]
    scope.fetched = bundle_type == "collection" and len(primary) == 1
    bases = [base_of(entry.url) for entry in primary]
    if (bundle_type in _REPLIES or not scope.homes) and scope.homes.isdisjoint(bases):
        scope.homes.add(next(filter(None, bases), ""))
    for entry, base in zip(primary, bases, strict=True):
        entry.server = scope.server(base)
    for entry in entries:
        if entry.url:
            scope.by_url[entry.url] = entry
        scope.by_address[entry.server, entry.kind, str(entry.resource.id) or entry.id] = entry


def _labels(meta: Meta, outer: frozenset[str]) -> frozenset[str]:
    if not (meta.security or meta.tag):
        return outer
    # A tag is no security label, but test data is often marked with one.
    tests = [coding for coding in meta.tag if coding.code == "HTEST"]
    return outer.union(str(coding.code).upper() for coding in (*meta.security, *tests))


def usable_id(entry: Entry) -> str:
    if entry.id and not is_id(entry.id):
        raise UnreadableError("the id is over 256 characters or holds characters that no FHIR id can")
    return entry.id
