# Each target sets up what it needs in .venv. Inside a conda environment, add VENV= to use that instead.
VENV ?= .venv
PYTHON ?= python3
BIN := $(if $(VENV),$(VENV)/bin/)
READY := $(if $(VENV),$(VENV)/has-dev)
PEERS := $(if $(VENV),$(VENV)/has-peers)

.PHONY: lab test book handouts slides pdf lint bench peers

lab: $(READY)
	$(BIN)jupyter lab --LabApp.app_settings_dir=.jupyter-settings notebooks

# Small models gain little from a second thread, so each core takes a file of its own.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)pytest -m "not browser" --numprocesses=auto --maxprocesses=4
	$(BIN)pytest -m browser

book: $(READY)
	$(BIN)python book/build.py

handouts: $(READY)
	$(BIN)python book/handouts.py

slides: $(READY)
	$(BIN)python book/slides.py

# Needs TeX, and says which packages to install.
pdf: $(READY)
	$(BIN)python book/pdf.py

lint: $(READY)
	$(BIN)ruff check .
	$(BIN)ruff format --check .
	$(BIN)mypy

# Other flow libraries and ArviZ. With them, `make test` also runs the comparisons.
peers: $(PEERS)

bench: $(PEERS)
	$(BIN)python benchmarks/speed.py main
	$(BIN)python benchmarks/speed.py other
	$(BIN)python benchmarks/scaling.py
	$(BIN)python benchmarks/tables.py
	$(BIN)python benchmarks/posteriors.py

$(VENV)/has-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

$(VENV)/has-peers: $(READY)
	$(BIN)python -m pip install --constraint constraints.txt --editable ".[peers]"
	touch $@
