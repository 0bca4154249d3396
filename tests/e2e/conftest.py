import pytest

from tests.support import local_spark


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """With the embedded Hive metastore."""
    return local_spark(tmp_path_factory.mktemp("spark"), uses_catalog=True)
