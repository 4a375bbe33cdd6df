import sys

import pytest


@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        ("socket.connect", (None, ("192.0.2.1", 80))),
        ("socket.getaddrinfo", ("example.invalid", 80)),
    ],
)
def test_traffic_beyond_loopback_is_refused_and_recorded(event, arguments, violations):
    # Only the audit event is raised. No socket is involved.
    with pytest.raises(PermissionError):
        sys.audit(event, *arguments)
    assert violations.read_text().startswith(event)
    violations.write_text("")
