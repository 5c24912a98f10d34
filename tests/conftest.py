import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from recsmith.data.generated import generate_shop
from tests.guarded_files import make_files
from tests.helpers import Zoo, call

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # or a command that a test calls would go on watching the cores
os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))

settings.register_profile(
    "seeded", derandomize=True, max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shop():
    return generate_shop(users=400, items=150)


@pytest.fixture(scope="session")
def split(shop):
    return shop.leave_one_out()


@pytest.fixture(scope="session")
def zoo(split):
    return Zoo(split)


@pytest.fixture
def cli(capsys):
    return partial(call, capsys)


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def guarded_originals(tmp_path_factory):
    return make_files(tmp_path_factory.mktemp("originals"))


@pytest.fixture
def guarded_files(guarded_originals, tmp_path, monkeypatch):
    folder = shutil.copytree(guarded_originals, tmp_path / "files")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RECSMITH_TEST_DATA"):
        pytest.skip("RECSMITH_TEST_DATA does not name the folder of public data")
    return Path(os.environ["RECSMITH_TEST_DATA"])
