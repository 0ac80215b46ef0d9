"""SMART App Launch from the EHR: the console's pages about one patient, under a path of their own."""

from collections.abc import Iterator
from functools import partial

from starlette.responses import HTMLResponse, Response

from chartrisk.console.access.sessions import LAUNCHED, open_session
from chartrisk.console.access.viewer import Viewer
from chartrisk.console.app import PAGES
from chartrisk.console.calls import Call, RefusalError
from chartrisk.console.routing import PUBLIC, Page
from chartrisk.ehr import attempts
from chartrisk.ehr.links import LAUNCH, result_path
from chartrisk.ehr.patients import Match, NoMatchError, Opened, match
from chartrisk.ehr.settings import Ehr
from connectors.fhir.rest.resources import text
from connectors.oauth.code_flow import CodeFlow, Grant
from connectors.oauth.exchange import read_patient
from db.console.patients import ids_of
from mappers.fhir.addresses import address, normal_base

_STAFF = ("Practitioner", "PractitionerRole")


class SmartLaunch:
    def __init__(self, ehr: Ehr) -> None:
        self._apps = ehr.smart
        self._flows = {
            source: CodeFlow(app, ehr.public_url + _callback(source), app.fhir_url)
            for source, app in ehr.smart.items()
        }

    def pages(self) -> Iterator[Page]:
        """Public to the gate, which would send the frame to the console's sign-in."""
        yield Page("GET", LAUNCH, PUBLIC, self._begin)
        for source in self._apps:
            yield Page("GET", _callback(source), PUBLIC, partial(self._finish, source))
        for page in PAGES:
            if page.checks_patient and page.method == "GET":
                yield Page(
                    "GET", f"{LAUNCHED}{{launched:id}}{page.path}", PUBLIC, partial(_within_launch, page)
                )

    def _begin(self, call: Call) -> Response:
        # A console session in the same browser has no part in a launch.
        call.session = None
        server, launch = call.typed.get("iss", ""), call.typed.get("launch")
        if not (server and launch):
            raise RefusalError(400, "Open chartrisk from a patient's chart in the EHR.")
        for source, app in self._apps.items():
            if normal_base(server) == app.fhir_url:
                return attempts.begin(self._flows[source], "", launch=launch, aud=server)
        raise RefusalError(403, "This EHR is not in the site's settings.")

    def _finish(self, source: str, call: Call) -> Response:
        call.session = None
        grant, _ = attempts.finish(call, self._flows[source])
        with attempts.explained():
            user, found = self._user(source, grant), self._match(call, source, grant)
        number = found.person.identity.identifiers[0]
        patient = ids_of(call.connection, [number])[number]
        viewer = Viewer(
            name=f"{source}:{user}",
            roles=frozenset(["clinician"]),
            patient=patient,
            framed_by=self._apps[source].frame_origins,
        )
        root = f"{LAUNCHED}{patient}"
        response = attempts.arrive(call, root + _first_page(found, patient, text(grant.answer, "appContext")))
        open_session(call.connection, call.site.settings.http, viewer, response, "smart launch", root)
        return response

    def _user(self, source: str, grant: Grant) -> str:
        claims = grant.claims if "fhirUser" in grant.claims else self._flows[source].user_info(grant)
        # A patient's portal can launch apps too.
        if (user := address(text(claims, "fhirUser"))) is None or user.type not in _STAFF:
            raise RefusalError(403, "The EHR did not say that you are a practitioner.")
        return user.relative

    def _match(self, call: Call, source: str, grant: Grant) -> Match:
        app, answer = self._apps[source], grant.answer
        opened = Opened(
            source=source, patient_id=text(answer, "patient"), encounter_id=text(answer, "encounter")
        )
        read = partial(
            read_patient, app.reach, app.fhir_url or "", opened.patient_id, text(answer, "access_token")
        )
        try:
            return match(call.connection, call.site, opened, read)
        except NoMatchError as error:
            raise RefusalError(
                404, f"No result is shown, because {error}. That does not mean low risk."
            ) from None


def _callback(source: str) -> str:
    return f"/smart/{source}/callback"


def _first_page(found: Match, patient: int, asked_for: str) -> str:
    """The result of the card that was followed, or the only current one, or else the list of them all."""
    number, now = found.person.identity.identifiers[0], found.record.chart.known_at
    own = [one for one in found.results if number in one.statement.prediction.subject.identifiers]
    chosen = [one for one in own if one.id == asked_for] or [one for one in own if one.is_current(now)]
    return result_path(chosen[0].id) if len(chosen) == 1 else f"/ward/patient/{patient}"


def _within_launch(page: Page, call: Call, launched: int, **parameters: object) -> Response:
    if call.session is None or call.viewer.patient != launched:
        call.session = None
        raise RefusalError(403, "This view has ended. Open it again from the patient's chart in the EHR.")
    made = page.handler(call, **parameters)
    # Links must stay under the path that the cookie is sent to. In any other text, quotes are escaped.
    body = bytes(made.body).replace(b'<a href="/', f'<a href="{LAUNCHED}{launched}/'.encode())
    headers = {name: value for name, value in made.headers.items() if name != "content-length"}
    return HTMLResponse(body, made.status_code, headers)
