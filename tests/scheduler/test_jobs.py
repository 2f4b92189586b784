import pytest

from gate.scheduler.jobs import gpu_count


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
