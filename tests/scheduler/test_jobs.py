import pytest

from gate.model.nodeset import hostlist, unfold
from gate.scheduler.jobs import gpu_count, other_devices


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("(null)", 0),
        ("gpu:8", 8),
        ("nic:4,gpu:h100:8(S:0,1)", 8),
        ("gpu:3g.20gb:2(S:0),gpu:a100:3(S:1),shard:40", 5),
        ("gpu:4090:2,vgpu:16", 2),
    ],
)
def test_gpus_are_counted_as_slurm_lists_them(gres, count):
    assert gpu_count(gres) == count


def test_other_devices_are_those_that_a_job_can_ask_for_beside_its_gpus():
    gres = "gpu:h100:8(S:0,1),hca:cx7:4(S:0),hca:cx6:1,shard:40,mps:800,bandwidth:lustre:no_consume:4G"
    assert (other_devices(gres), other_devices("(null)")) == ({"hca": 5}, {})


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("", ""),
        ("n[1-11],head", "head,n[1-11]"),
        ("n[008-011,099-100],n7", "n[7,008-011,099-100]"),
        ("c[001-002]n[01-02]", "c001n[01-02],c002n[01-02]"),
        ("gpu[01-02]-ib", "gpu01-ib,gpu02-ib"),
    ],
)
def test_a_host_list_has_brackets_only_at_the_end_of_a_name(nodes, expected):
    assert hostlist(unfold(nodes)) == expected
    assert sorted(unfold(expected)) == sorted(unfold(nodes))
