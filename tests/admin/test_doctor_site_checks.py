"""What gate doctor says about the site's checks."""

import pytest


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('command = ["/bin/true"], nodes = "n[1-9]"', []),
        ('command = ["/no/such"]', ["config.site_check"]),
        ('command = ["/etc/passwd"]', ["config.site_check"]),
        ('command = ["/bin/sh", "-c", "/bin/true now"]', []),
        ('command = ["/no/such"], nodes = "n2"', []),
        ('command = ["/bin/true"], nodes = "n[01-02]"', ["config.nodes"]),
    ],
)
def test_a_check_that_would_never_run_is_named(site, table, expected):
    site.top = f'site_checks = [{{ name = "a", {table} }}]'
    assert [each[1] for each in site.findings()] == expected
