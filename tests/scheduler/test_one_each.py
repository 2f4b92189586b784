import subprocess

from gate.scheduler.jobs import one_each


def test_a_step_on_thousands_of_nodes_fits_in_one_argument():
    commands = {f"node{n}": ["echo", "usual", "x" * 500] for n in range(4000)}
    argv = one_each({**commands, "odd one": ["echo", "it's odd"]})
    for node, word in (("node3999", "usual"), ("odd one", "it's odd")):
        env = {"SLURMD_NODENAME": node, "PATH": "/usr/bin:/bin"}
        assert subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout.startswith(
            word
        )
