from urllib.parse import urlsplit

import pytest
import requests


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    send = requests.Session.send

    def checked(session, request, **options):
        assert urlsplit(request.url).hostname == "127.0.0.1"
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", checked)
