# For Debian and Ubuntu, as root or as a user with sudo. Each target installs what it needs.

# The system's Python, which a job of an unprivileged user can run too.
PYTHON ?= /usr/bin/python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS ?= test,lint,package
# Elsewhere, as for "make rpm" on RHEL, the programs must be there already.
INSTALL := $(if $(shell command -v apt-get),tests/lab/apt-install.sh,true)
PACKAGES := $(shell sed 's/\#.*//' tests/apt-packages.txt)
# Slurm's daemons need root. Under sudo, nothing is cached in the checkout, which stays the user's.
ifneq ($(shell id -u),0)
AS_ROOT := sudo --preserve-env=CI,MIRROR,ROOTS,TMPDIR,PYTEST_ADDOPTS,WORKERS env PYTHONDONTWRITEBYTECODE=1 \
	HYPOTHESIS_STORAGE_DIRECTORY=/var/cache/slurm-gate-hypothesis
NO_CACHE := -p no:cacheprovider
endif

.PHONY: help setup demo test test-unit debootstrap roots test-matrix test-install lint deb rpm bench soak

help:
	@echo "make demo         break a node of a private Slurm cluster and watch the gate"
	@echo "make test         all the tests, real Slurm included (ARGS goes to pytest)"
	@echo "make test-unit    the tests that need neither root nor system programs"
	@echo "make test-matrix  the Slurm tests on 22.05, 24.11 and 26.05 (or on RELEASES)"
	@echo "make test-install the tutorial, an upgrade from 0.1.0, and the systemd units (or PARTS)"
	@echo "make deb          build dist/slurm-gate_*.deb"
	@echo "make rpm          build dist/slurm-gate-*.rpm, for RHEL 9"
	@echo "make bench        the benchmarks of docs/performance.md (or those in BENCHES)"
	@echo "make soak         10 minutes of jobs, faults and sweeps on real Slurm (RELEASE, MINUTES, SEED)"
	@echo "make lint         ruff, mypy and import-linter"

# Each editable install writes metadata into the checkout, so they take turns.
$(VENV)/installed: pyproject.toml
	$(INSTALL) python3 python3-venv
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=21.3'
	flock pyproject.toml $(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

setup: $(VENV)/installed
	@$(INSTALL) $(PACKAGES)

demo: $(VENV)/installed
	@$(INSTALL) munge slurm-client slurmctld slurmd
	@$(AS_ROOT) $(BIN)/python -m tests.lab.demo

test: setup
	$(AS_ROOT) $(BIN)/pytest $(NO_CACHE) -n 4 --dist loadfile $(ARGS)

test-unit: $(VENV)/installed
	$(BIN)/pytest -n 4 --dist loadfile -m 'not slurm and not qemu and not system' $(ARGS)

debootstrap:
	@$(INSTALL) ca-certificates debian-archive-keyring debootstrap
	@mkdir -p build

roots: debootstrap
	$(AS_ROOT) tests/lab/matrix.sh $(RELEASES) -- true

test-matrix: debootstrap
	$(AS_ROOT) tests/lab/matrix.sh $(RELEASES)

# The commit of 0.1.0, from which the upgrade starts.
RELEASED := 5080e20
test-install: $(VENV)/installed debootstrap
	rm -rf build/install
	$(BIN)/python packaging/build.py deb --to build/install --release 2
	@$(INSTALL) cpio git kmod qemu-system-x86
	rm -rf build/released
	git clone --quiet --no-checkout . build/released
	git -C build/released checkout --quiet $(RELEASED)
	PYTHONPATH=build/released $(BIN)/python build/released/packaging/build.py deb --to build/install/released --release 1
	$(AS_ROOT) env PYTEST=$(BIN)/pytest tests/lab/install.sh $(PARTS)

deb: $(VENV)/installed
	$(BIN)/python packaging/build.py deb

rpm: $(VENV)/installed
	@$(INSTALL) rpm
	$(BIN)/python packaging/build.py rpm

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

BENCHES ?= hooks job throughput report planning dump planted fabric fetch ladder remedy nccl_log scale accept limits
bench: setup
	@$(INSTALL) time
	$(foreach name,$(BENCHES),$(AS_ROOT) $(BIN)/python -m tests.bench.$(name) &&) true

MINUTES ?= 10
SEED ?= 1
ifdef RELEASE
soak: debootstrap
	$(AS_ROOT) tests/lab/matrix.sh $(RELEASE) -- /venv/bin/python -m tests.bench.soak $(MINUTES) $(SEED)
else
soak: setup
	$(AS_ROOT) $(BIN)/python -m tests.bench.soak $(MINUTES) $(SEED)
endif
