import pytest

from support.model_oracle import Probe


@pytest.fixture(scope="session")
def probe(built):
    return Probe(built("model_probe"))
