import pytest
from support.fleets import stand_in_for_ray


@pytest.fixture
def nodes(monkeypatch):
    return stand_in_for_ray(monkeypatch)
