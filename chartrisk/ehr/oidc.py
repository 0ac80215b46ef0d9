"""Signing in to the console through the hospital's OpenID provider."""

import re

from starlette.responses import Response

from chartrisk.console.access.sessions import close_session, open_session
from chartrisk.console.access.viewer import Viewer
from chartrisk.console.calls import Call, RefusalError
from chartrisk.console.routing import PUBLIC, Page
from chartrisk.ehr import attempts
from chartrisk.ehr.settings import Oidc
from connectors.oauth.code_flow import CodeFlow, Grant
from db.log.events import log_access
from mappers.fhir.outgoing.elements import line

_CALLBACK = "/login/oidc/callback"


class OidcSignIn:
    def __init__(self, provider: Oidc, public_url: str) -> None:
        self._provider, self._flow = provider, CodeFlow(provider, public_url + _CALLBACK)

    def pages(self) -> list[Page]:
        return [Page("GET", "/login/oidc", PUBLIC, self._begin), Page("GET", _CALLBACK, PUBLIC, self._finish)]

    def _begin(self, call: Call) -> Response:
        return attempts.begin(self._flow, _own_path(call.typed.get("then", "")))

    def _finish(self, call: Call) -> Response:
        grant, then = attempts.finish(call, self._flow)
        viewer, http = self._viewer(grant), call.site.settings.http
        if not viewer.roles:
            log_access(call.connection, viewer.name, "sign in refused", "oidc")
            call.connection.commit()
            raise RefusalError(403, "You are in no group that has a role here. Ask an administrator.")
        if call.session:
            close_session(call.connection, http, call.session, Response())
        response = attempts.arrive(call, _own_path(then))
        open_session(call.connection, http, viewer, response, "oidc")
        return response

    def _viewer(self, grant: Grant) -> Viewer:
        provider, claims = self._provider, grant.claims
        if not {provider.groups_claim, provider.name_claim} <= claims.keys():
            with attempts.explained():
                claims = self._flow.user_info(grant) | claims
        if not isinstance(name := claims.get(provider.name_claim), str) or not line(name):
            raise RefusalError(403, f"The provider did not send the claim {provider.name_claim}.")
        # Some providers send a lone group as a string.
        listed = claims.get(provider.groups_claim)
        groups = listed if isinstance(listed, list) else [listed]
        roles = (role for role, wanted in provider.roles.items() if any(one in groups for one in wanted))
        return Viewer(name=f"oidc:{line(name)}", roles=frozenset(roles))


def _own_path(path: str) -> str:
    return path if re.fullmatch(r"(/[A-Za-z0-9_-]{1,64}){1,8}", path) else "/"
