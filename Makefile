BIN := .venv/bin
# setuptools warns of every editable install, with nothing for anyone to do about it.
INSTALL := $(BIN)/python -W "ignore:Editable installation" -m pip install --quiet --editable .
# Each file runs in one process, in the order that tests/support/selection.py gives.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: install demo quick test test-packages lint limits bench fuzz clean

install: .venv/installed
	@# Where Python is told not to write bytecode, each command would compile it all again.
	@$(BIN)/python -m compileall -qq egress addons
	@echo "The command is $(BIN)/egress"

demo: install
	$(BIN)/python -m demo

quick: install .venv/installed-dev
	$(PYTEST) --numprocesses auto --maxprocesses 8 -m "not docker and not slow" $(ARGS)

# Three processes keep two cores busy, since many tests wait for a container or a download.
test: install
	$(MAKE) --jobs 2 --output-sync --no-print-directory lint test-packages
	$(PYTEST) --numprocesses 3 $(ARGS)

test-packages:
	sh scripts/system-packages.sh tests/system-packages.txt

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# What is left out runs only in containers. The host takes nothing but constants and `routes` from it.
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin --follow-imports silent \
		--exclude 'in_container/(netlink|drain|tripwire/|pod/supervisor)' egress addons
	sh scripts/check-imports.sh

limits: install
	$(BIN)/python scripts/limits_page.py

bench: install .venv/installed-dev
	sh scripts/system-packages.sh bench/system-packages.txt
	$(BIN)/python -m bench $(ARGS)

fuzz: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --group fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

clean:
	rm -rf .venv .tools build dist

.venv/pyvenv.cfg:
	python=$$(sh scripts/find-python.sh) && "$$python" -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1" || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL)
	@touch $@

.venv/installed-dev: pyproject.toml .venv/installed
	@# Inspect pins an older boto3. Asked for both at once, pip searches for many minutes.
	$(INSTALL)[inspect,deepagents,kubernetes]
	$(INSTALL) --group dev
	@touch $@
