import subprocess
import sys
from contextlib import closing

from gate.testbed.locks import Locks, in_test

KEEPER = "import sys; from gate.testbed.locks import Locks; print(Locks(sys.argv[1]).take('n1'), flush=True); input()"


def test_a_node_is_in_one_sweep_at_a_time(tmp_path):
    path = str(tmp_path / "fleet.db")
    assert not in_test(path, "n1")
    with closing(Locks(path)) as one, closing(Locks(path)) as other:
        assert [one.take("n1"), one.take("n1"), other.take("n1"), other.take("n2")] == [
            True,
            True,
            False,
            True,
        ]
        one.release("n1")
        assert in_test(path, "n1")
        one.release("n1")
        assert (in_test(path, "n1"), in_test(path, "n2")) == (False, True)


def test_a_killed_sweep_leaves_no_lock(tmp_path):
    path = str(tmp_path / "fleet.db")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KEEPER, path], **pipes) as keeper:
        assert (keeper.stdout.readline(), in_test(path, "n1")) == (b"True\n", True)
        keeper.kill()
    assert not in_test(path, "n1")
