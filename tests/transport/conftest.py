import pytest

from transport.steps import StepsJob


@pytest.fixture
def job(tmp_path):
    with StepsJob(tmp_path) as started:
        yield started
