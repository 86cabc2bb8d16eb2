import pytest

from clients.model_api import ModelApi
from clients.real import Clients


@pytest.fixture
def model_api():
    api = ModelApi()
    yield api
    api.close()


@pytest.fixture
def clients(box, model_api):
    """The real clients, in the test's own home folder and talking to the scripted model."""
    return Clients(box, model_api)
