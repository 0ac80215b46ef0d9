"""Where a browser finds the console."""

from chartrisk.settings import Http


def console_url(http: Http, port: int | None = None) -> str:
    """As this host sees it. Behind a proxy, users put the proxy's address in its place."""
    host = "localhost" if http.host in ("0.0.0.0", "::") else http.host
    return f"{'https' if http.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port or http.port}"
