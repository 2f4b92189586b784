# For RHEL 9 and its rebuilds, with EPEL. packaging/build.py stages the files and fills in the blanks.

# The stage is final, and the host that builds need not be RHEL.
%global __os_install_post %{nil}
%global _buildhost localhost
%global _binary_payload w6.xzdio

Name:           slurm-gate
Version:        $version
Release:        $release.el9
Summary:        Health gate for Slurm clusters of GPU nodes
License:        Apache-2.0
Group:          Applications/System
Packager:       $packager
BuildArch:      noarch
AutoReqProv:    no
Requires:       python(abi) = 3.9
Requires:       /usr/bin/python3
Requires:       python3-clustershell >= 1.9
Requires:       python3-jinja2 >= 2.11
Requires:       python3-psutil >= 5.8
Requires:       python3-rich >= 13
Requires:       python3-tomli >= 2
Requires:       python3-voluptuous >= 0.12
Requires(post): /usr/bin/python3
Suggests:       numactl
Suggests:       perftest

%description
Checks the path from each GPU to its InfiniBand or RoCE rail before and after
every job, drains a node with a reason that names the fault, and resumes it
once a test has proven the repair.

Installing it changes nothing in Slurm and enables no unit.

%install
mkdir -p %{buildroot}
cp -a $stage/. %{buildroot}

%post
# Without bytecode, a hook on a read-only root compiles itself before every job.
/usr/bin/python3 -I -m compileall -q -f /$modules/gate || :

%preun
# An upgrade leaves the units as the admin has set them.
if [ "$1" -eq 0 ] && [ -x /usr/bin/systemctl ]; then
    for unit in /usr/lib/systemd/system/slurm-gate-*; do
        systemctl --quiet --no-reload disable --now "$(basename "$unit")" || :
    done
fi

%files
%license /usr/share/licenses/slurm-gate
%doc /usr/share/doc/slurm-gate
%dir /etc/slurm-gate
%config(noreplace) /etc/slurm-gate/gate.toml
/usr/bin/gate*
/usr/lib/systemd/system/slurm-gate-*
/usr/share/bash-completion/completions/gate*
%doc /usr/share/man/man1/gate*
/usr/share/slurm-gate
/usr/share/zsh/site-functions/_gate*
/$modules/gate
$bytecode

%changelog
* $date $packager - $version-$release.el9
- Built from commit $commit.
