"""A small FHIR server of our own, for the limits and the faults that the outside servers lack."""

import json
import re
import threading
import time
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count
from urllib.parse import parse_qsl, urlencode

from tests.peers.web import Response, Web

CLINICAL = ("Observation", "DocumentReference", "DiagnosticReport", "Condition", "ServiceRequest")
READ_ONLY = ("Patient", "Encounter", "Binary", *CLINICAL)
PARAMETERS = ("identifier", "patient", "subject", "code", "category", "date", "target", "url", "_lastUpdated")


def outcome(code, severity="error", diagnostics=""):
    issue = {"severity": severity, "code": code, "diagnostics": diagnostics}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


class Ehr(Web):
    """Use it in a `with` block. Like the outside servers' Chart, it has base_url, add, read and search.

    With `epic`, it has no RiskAssessment, Subscription, _lastUpdated, meta or conditional write. Its searches
    need a patient and hide what was entered in error, and an Observation that is written to it needs an
    Encounter and loses its identifiers. `stop` and `start` take it down and bring it back.
    """

    def __init__(self, *, epic=False, tls=None):
        self.epic = epic
        kinds = READ_ONLY if epic else (*READ_ONLY, "RiskAssessment", "Device", "Provenance", "Subscription")
        self.statement = {kind: self._support(kind) for kind in kinds}
        self.page_size = 100
        # Search parameters and headers that it pretends not to have been sent.
        self.ignored = set()
        self.clock_offset = timedelta()
        # Functions that answer for a path, such as "/token", in place of the FHIR API.
        self.routes = {}
        self._resources = {}
        self._faults = []
        self._ids = count(1)
        self._lock = threading.RLock()
        super().__init__(self._answer, tls)
        self.base_url = f"{self.url}/fhir"

    def fail(self, fault, method="", kind="", *, times=1, after=0):
        """Spoils the next requests that match, once `after` of them have passed.

        `fault` is a Response to give instead, "drop" to do the work and hang up, or seconds to do the work
        and wait before replying.
        """
        self._faults += [(None, method, kind)] * after + [(fault, method, kind)] * times

    def add(self, resource):
        with self._lock:
            stored = deepcopy(resource) | {"id": resource.get("id") or f"r{next(self._ids)}"}
            reference = f"{stored['resourceType']}/{stored['id']}"
            version = int((self._resources.get(reference) or {}).get("meta", {}).get("versionId", 0)) + 1
            if not self.epic:
                meta = {"versionId": str(version), "lastUpdated": self._now().isoformat()}
                stored["meta"] = stored.get("meta", {}) | meta
            self._resources[reference] = stored
            return deepcopy(stored)

    def read(self, reference):
        return deepcopy(self._resources[reference])

    def delete(self, reference):
        self._resources[reference] = None

    def search(self, kind, **parameters):
        with self._lock:
            of_kind = [each for each in self._resources.values() if each and each["resourceType"] == kind]
        terms = [(name, value) for name, value in parameters.items() if name not in self.ignored]
        return [deepcopy(each) for each in of_kind if all(_matches(each, *term) for term in terms)]

    def _now(self):
        return datetime.now(UTC) + self.clock_offset

    def _support(self, kind):
        writable = not self.epic or kind in ("Observation", "DocumentReference")
        interactions = ["read", "search-type", *(["create", "update"] if writable else [])]
        return {
            "type": kind,
            "interaction": [{"code": code} for code in interactions],
            "searchParam": [{"name": name} for name in PARAMETERS if not self._lacks(kind, name)],
            "conditionalCreate": not self.epic,
            "conditionalUpdate": not self.epic,
            "updateCreate": not self.epic,
        }

    def _lacks(self, kind, parameter):
        return self.epic and (parameter == "_lastUpdated" or (parameter == "identifier" and kind in CLINICAL))

    def _answer(self, request):
        kind, _, name = request.path.removeprefix("/fhir/").partition("/")
        with self._lock:
            due = [each for each in self._faults if each[1] in ("", request.method) and each[2] in ("", kind)]
            fault = self._faults.pop(self._faults.index(due[0]))[0] if due else None
            if isinstance(fault, Response):
                return fault
            route = self.routes.get(request.path)
            response = route(request) if route else self._interact(request, kind, name)
        if isinstance(fault, int | float):
            time.sleep(fault)
        response.headers.setdefault("Date", format_datetime(self._now(), usegmt=True))
        return None if fault == "drop" else response

    def _interact(self, request, kind, name):
        if kind == "metadata":
            rest = [{"mode": "server", "resource": list(self.statement.values())}]
            return Response(
                body={"resourceType": "CapabilityStatement", "fhirVersion": "4.0.1", "rest": rest}
            )
        if kind not in self.statement:
            return Response(404, outcome("not-supported"))
        reference = f"{kind}/{name}"
        if request.method == "DELETE":
            self.delete(reference)
            return Response(204)
        if request.method != "GET":
            return self._write(request, kind, name)
        if not name:
            return self._page(kind, request.query)
        if self._resources.get(reference):
            return Response(body=self.read(reference))
        return Response(410 if reference in self._resources else 404, outcome("not-found"))

    def _page(self, kind, query):
        terms = {name: value for name, value in query.items() if name not in ("_count", "_offset")}
        if self.epic:
            needed = [{"identifier"} if kind == "Patient" else {"patient", "subject"}]
            needed += [{"category", "code"}] if kind == "Observation" else []
            if any(each.isdisjoint(terms) for each in needed) or any(
                self._lacks(kind, name) for name in terms
            ):
                return Response(400, outcome("required"))
        found = self.search(kind, **terms)
        if self.epic:
            found = [each for each in found if each.get("status") != "entered-in-error"]
        start = int(query.get("_offset", 0))
        end = start + self.page_size
        entries = found[start:end] or ([outcome("processing", "warning", "No results")] if self.epic else [])
        bundle = {"resourceType": "Bundle", "type": "searchset", "total": len(found)}
        if entries:
            bundle["entry"] = [{"resource": each} for each in entries]
        if end < len(found):
            url = f"{self.base_url}/{kind}?{urlencode(query | {'_offset': end})}"
            bundle["link"] = [{"relation": "next", "url": url}]
        return Response(body=bundle)

    def _write(self, request, kind, name):
        resource, support = json.loads(request.body), self.statement[kind]
        if {"code": "create" if request.method == "POST" else "update"} not in support["interaction"]:
            return Response(405, outcome("not-supported"))
        if self.epic and kind == "Observation":
            if "encounter" not in resource:
                return Response(422, outcome("required"))
            resource.pop("identifier", None)
        if request.method == "POST":
            resource.pop("id", None)
            condition = request.headers.get("If-None-Exist")
            heeded = condition and not self.epic and "If-None-Exist" not in self.ignored
            if heeded and (found := self.search(kind, **dict(parse_qsl(condition)))):
                return Response(200, found[0]) if len(found) == 1 else Response(412, outcome("duplicate"))
        elif not name:
            if not support["conditionalUpdate"]:
                return Response(400, outcome("not-supported"))
            if found := self.search(kind, **request.query):
                resource["id"] = found[0]["id"]
        old = self._resources.get(f"{kind}/{resource.get('id')}")
        if name and not old and not support["updateCreate"]:
            return Response(405, outcome("not-supported"))
        if (tag := request.headers.get("If-Match")) and not (
            old and tag == f'W/"{old["meta"]["versionId"]}"'
        ):
            return Response(412, outcome("conflict"))
        stored = self.add(resource)
        location = {"Location": f"{self.base_url}/{kind}/{stored['id']}/_history/1"}
        return Response(200 if old else 201, b"" if self.epic else stored, location)


def _matches(resource, name, value):
    if name in ("patient", "subject"):
        return resource.get("subject", {}).get("reference") in (value, f"Patient/{value}")
    if name == "target":
        return {"reference": value} in resource["target"]
    if name == "url":
        return resource["channel"]["endpoint"] == value
    if name in ("date", "_lastUpdated"):
        when = (
            resource["meta"]["lastUpdated"] if name == "_lastUpdated" else resource.get("effectiveDateTime")
        )
        return not when or datetime.fromisoformat(when) >= datetime.fromisoformat(value.removeprefix("ge"))
    if name == "identifier":
        held = [(each.get("system"), each.get("value")) for each in resource.get("identifier", [])]
    else:
        concepts = resource.get("category", []) if name == "category" else [resource.get("code", {})]
        held = [(each.get("system"), each["code"]) for one in concepts for each in one.get("coding", [])]
    for choice in _split(value, ","):
        wanted = tuple(re.sub(r"\\(.)", r"\1", each) for each in _split(choice, "|"))
        if any(pair[-len(wanted) :] == wanted for pair in held):
            return True
    return False


def _split(value, separator):
    return re.findall(rf"(?:\\.|[^\\{separator}])+", value)
