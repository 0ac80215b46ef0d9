"""Posts a notice to a webhook."""

import logging
import ssl
from collections.abc import Mapping

import httpx

_TIMEOUT_SECONDS = 10
# Chat services read these as markup, and a notice can quote a sender's code or unit.
_MARKUP = str.maketrans({"<": "‹", ">": "›", "@": "＠"})


def post_json(url: str, notice: Mapping[str, str]) -> str | None:
    """Returns why it failed, if it did. The URL is often the secret, so it is never quoted or logged."""
    logging.getLogger("httpx").setLevel(logging.WARNING)
    body = {**notice, "text": notice["text"].translate(_MARKUP)}
    trusted = ssl.create_default_context()
    try:
        with httpx.stream(
            "POST", url, json=body, timeout=_TIMEOUT_SECONDS, trust_env=False, verify=trusted
        ) as reply:
            return None if reply.is_success else f"the webhook answered {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"the webhook cannot be reached ({type(error).__name__})"
