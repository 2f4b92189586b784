"""The real machine is unpacked once. Each test has a config of its own, and undoes its faults."""

import pytest

from tests.lab.captures import Dell
from tests.lab.subject import Subject


@pytest.fixture(scope="session")
def dell_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dell")
    return Subject(Dell.unpack(folder), folder).learn()


@pytest.fixture
def bare(dell_once, tmp_path):
    """The real machine, in no profile."""
    return Subject(dell_once.root, tmp_path / "bare")


@pytest.fixture
def dell(dell_once, tmp_path):
    """The real machine, with the profile that gate init learns on it."""
    subject = Subject(dell_once.root, tmp_path / "learned")
    subject.config.write_text(dell_once.init.out)
    return subject


@pytest.fixture(params=["dell", "bare"])
def either(request):
    """For faults that are self-evident."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def build(tmp_path):
    def subject(builder, **options):
        machine = builder(tmp_path / "root", **options)
        return machine, Subject(machine, tmp_path)

    return subject
