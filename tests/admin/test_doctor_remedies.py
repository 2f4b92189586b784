"""What gate doctor says about remedies."""

import pytest


@pytest.mark.parametrize(
    ("remedy", "slurm", "expected"),
    [
        ('["reboot"]', {}, [("problem", "remedy.reboot")]),
        (
            '["reboot"]',
            {"RebootProgram": "/sbin/reboot", "ResumeTimeout": "600 sec"},
            [("warn", "remedy.return")],
        ),
        ('["reboot"]', {"RebootProgram": "/sbin/reboot", "ResumeTimeout": "1800 sec"}, []),
        (
            '["reboot"]',
            {"RebootProgram": "/sbin/reboot", "ReturnToService": "2"},
            [("warn", "slurm.resume_timeout")],
        ),
        ('["/usr/bin/systemctl", "reboot"]', {}, [("warn", "remedy.command")]),
        ('[["/nowhere/fix"]]', {}, [("warn", "remedy.command")]),
        ('[["/bin/true"]]', {}, []),
    ],
)
def test_a_step_that_cannot_work_is_named(site, remedy, slurm, expected):
    site.top = f'sweep.remedies."gpu.xid" = {remedy}'
    site.slurm.update(slurm)
    assert [each[:2] for each in site.findings()] == expected
