PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
PHOTOGRAPHS := astronaut.png camera.png chelsea.png coffee.png coins.png rocket.jpg

# The tests start many processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint check-kernels check-wheel check-rusticl check-newest check-lowest benchmark driver

run: driver  ## Find the edges in some photographs, and leave pictures in output/
	folder=$$($(BIN)/python -c 'import skimage; print(skimage.data_dir)') && \
	$(BIN)/clspool run edges $(PHOTOGRAPHS:%="$$folder/%") -o output --format png

test: driver
	$(PYTEST) -m 'not slow'

test-slow: driver
	$(PYTEST) -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-kernels: .venv/installed  ## Every kernel under Oclgrind
	.ci/check-kernels

check-wheel: driver  ## The wheel and the git URL, installed outside the checkout
	.ci/check-wheel

check-rusticl: driver  ## A second driver, as a GPU
	.ci/check-rusticl

check-newest:  ## conda-forge's newest Python, and its PoCL
	.ci/check-newest

check-lowest: driver  ## The lowest versions that pyproject.toml allows
	.ci/check-lowest

benchmark: driver
	$(BIN)/python -m benchmarks

driver: .venv/installed
	@$(BIN)/clspool devices || { .ci/install-debian-package pocl-opencl-icd && $(BIN)/clspool devices; }

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
