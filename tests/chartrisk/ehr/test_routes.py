import re

import pytest

from chartrisk.console.access.viewer import ROLES
from tests.chartrisk.ehr.hospital import latest
from tests.peers.web import Response, Web

PUBLIC = {"/cds-services", "/login/oidc"}


@pytest.fixture(scope="module")
def console(hospital):
    with Web(lambda _: Response(404)) as web:
        provider = f'issuer = "{web.url}", client_id = "a"'
        yield hospital.console(f"""
            cds_hooks.fhir = {{ issuer = "a", jwks_url = "{web.url}/keys", fhir_url = "{web.url}/fhir" }}
            smart.fhir = {{ {provider}, fhir_url = "{web.url}/fhir" }}
            oidc = {{ {provider}, roles = {{ clinician = ["a"] }} }}
        """)
        assert not web.requests


def test_each_route_that_an_ehr_adds_refuses_a_stranger_and_the_consoles_own_logins(hospital, console):
    child = hospital.child()
    [[patient]] = console.sql("SELECT id FROM engine.identifiers WHERE value = :n", n=child.number)
    assessment = str(latest(console, child).assessment)
    always = {route.path for route in hospital.console().app.routes}
    visitors = [console.stranger(), console.visitor(*ROLES), console.script(*ROLES)]
    found = {}
    for route in console.app.routes:
        if route.path not in always | PUBLIC:
            path = re.sub(r"\{.*?\}", str(patient), re.sub(r"\{\w+:uuid\}", assessment, route.path))
            found[route.path] = {one.request(min(route.methods), path).status_code for one in visitors}
    assert found == {
        "/cds-services/chartrisk": {401},
        "/cds-services/chartrisk/feedback": {401},
        "/smart/launch": {400},
        "/smart/fhir/callback": {403},
        "/launched/{launched:id}/ward/patient/{patient:id}": {403},
        "/launched/{launched:id}/ward/result/{assessment:uuid}": {403},
        "/login/oidc/callback": {403},
    }


@pytest.mark.parametrize("path", ["/cds-services/chartrisk", "/fhir/RiskAssessment/_search", "/login"])
def test_a_long_body_is_refused_also_if_it_states_no_length(console, path):
    assert console.stranger().post(path, content=iter([b" " * (2 << 20)])).status_code == 413
