import pytest

from tests.support.servers import serving
from tests.support.tiny_leo import tiny_leo


@pytest.fixture(scope="package")
def leo_url():
    with serving(tiny_leo(), dtype="float32") as url:
        yield url
