"""Sends a browser to a provider and takes it back. A cookie ties the two ends to that one browser."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from starlette.responses import Response

from chartrisk.console.calls import Call, RefusalError, go_to
from connectors.oauth.code_flow import Attempt, CodeFlow, Grant
from connectors.oauth.exchange import RefusedError, UnavailableError

log = structlog.get_logger()

# Named after its state, so that launches in two windows do not disturb each other.
_COOKIE = "__Host-chartrisk-attempt-"
_ATTEMPT_SECONDS = 600
# Inside another site's page, browsers keep only a partitioned cookie.
_SCOPE = "Path=/; HttpOnly; Secure; SameSite=None; Partitioned"


def begin(flow: CodeFlow, memo: str, **extra: str) -> Response:
    """`memo` comes back at the end. The user can alter it, and it must be fit for a cookie."""
    attempt = Attempt()
    with explained():
        response = go_to(flow.authorization_url(attempt, **extra))
    kept = f"{attempt.nonce}:{attempt.verifier}:{flow.name}:{memo}"
    response.headers.append(
        "Set-Cookie", f"{_COOKIE}{attempt.state}={kept}; Max-Age={_ATTEMPT_SECONDS}; {_SCOPE}"
    )
    return response


def finish(call: Call, flow: CodeFlow) -> tuple[Grant, str]:
    state = call.typed.get("state", "")
    match call.request.cookies.get(_COOKIE + state, "").split(":"):
        case [nonce, verifier, flow.name, memo] if nonce and verifier:
            with explained():
                return flow.redeem(Attempt(state, nonce, verifier), call.typed), memo
    raise RefusalError(403, "This sign-in was begun in another browser, or too long ago. Begin it again.")


def arrive(call: Call, path: str) -> Response:
    """Ends an attempt that `finish` accepted."""
    response = go_to(path)
    response.headers.append("Set-Cookie", f"{_COOKIE}{call.typed['state']}=; Max-Age=0; {_SCOPE}")
    return response


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (RefusedError, UnavailableError) as error:
        log.warning("sign_in_refused", reason=str(error))
        status = 403 if isinstance(error, RefusedError) else 502
        raise RefusalError(status, f"The sign-in failed: {error}.") from None
