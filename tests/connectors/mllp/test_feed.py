from pathlib import Path

import msgspec
import pytest

from connectors.mllp.feed import Feed


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"port": 70000}, "port"),
        ({"timezone": "Asia/Nowhere"}, "timezone"),
        ({"timezone": "Asia"}, "timezone"),
        ({"timezone": ""}, "timezone"),
        ({"charset": "klingon"}, "charset"),
        ({"charset": "utf-16"}, "charset"),
        ({"charset": "hex"}, "charset"),
        ({"allowed_senders": ["lab.example"]}, "allowed_senders"),
        ({"allowed_senders": ["10.1.2.3/8"]}, "allowed_senders"),
        ({"ack_mode": "sometimes"}, "ack_mode"),
        ({"max_connections": 0}, "max_connections"),
        ({"tls": {"key": "key.pem"}}, "certificate"),
        ({"time_zone": "UTC"}, "time_zone"),
    ],
)
def test_a_wrong_setting_is_named(settings, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        msgspec.convert(settings, Feed)


def test_relative_paths_count_from_the_site():
    settings = {"folder": "drop", "tls": {"certificate": "/etc/lab.pem", "key": "lab.key"}}
    feed = msgspec.convert(settings, Feed).within(Path("/site"))
    assert feed.folder == "/site/drop"
    assert (feed.tls.certificate, feed.tls.key, feed.tls.client_ca) == ("/etc/lab.pem", "/site/lab.key", None)
