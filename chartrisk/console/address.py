"""Where a browser finds the console."""

from chartrisk.console.access.sessions import is_secure
from chartrisk.site.settings import Http, Settings


def console_url(http: Http, port: int | None = None) -> str:
    """As this host sees it. Behind a proxy, users put the proxy's address in its place."""
    host = "localhost" if http.host in ("0.0.0.0", "::") else http.host
    return f"{'https' if http.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port or http.port}"


def public_url(settings: Settings, host: str) -> str:
    """As a caller who asked for `host` sees it, which behind a proxy is not as the request came."""
    return settings.ehr.public_url or f"{'https' if is_secure(settings.http) else 'http'}://{host}"
