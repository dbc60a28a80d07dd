# The everyday commands. Each installs what it needs, and says so.
#
#   make               builds the library and the command line, build/ferrule
#   make demo          classifies a sample picture
#   make test          runs the C++ and Python tests
#   make lint          checks formatting, types, the order of the layers, and runs clang-tidy
#   make format        formats the C++ and Python source
#   make test-models   compares real models with ONNX Runtime and training with PyTorch, loads a model of 2 GB,
#                      and runs the benchmark models on the simulated GPU
#   make test-targets  runs the C++ tests on emulated processors without AVX and without AVX-512
#   make bench         exports the benchmark models and races them against ONNX Runtime
#   make bench-kernels times single operators

BUILD ?= build
JOBS ?= $(shell nproc)
WERROR ?= OFF
# Where `make bench` keeps its models, and further arguments for bench/race.py.
MODELS ?= .cache/bench
RACE ?=
# Name another Python on the command line to use its packages as they are.
VENV := .venv
PYTHON := $(VENV)/bin/python
# The original's headers and library, which ours is tested against. Without micromamba those tests are skipped.
ONNXRUNTIME := $(if $(shell command -v micromamba),.cache/onnxruntime)

python_packages = $(if $(filter $(VENV)/%,$(PYTHON)),$(VENV)/.$(1)-installed)
configure = cmake -B $(BUILD) $(if $(wildcard $(BUILD)/CMakeCache.txt),,-G Ninja) --log-level=WARNING \
            -DFERRULE_WERROR=$(WERROR)
run_python = PYTHONPATH=$(abspath $(BUILD))/python FERRULE_BUILD=$(abspath $(BUILD)) $(PYTHON)
cxx_files = $(shell find bench bindings examples include src tests -regextype egrep -regex '.*\.(c|cc|cpp|cu|h)')

.PHONY: all demo everything test lint format test-models test-targets bench bench-kernels clean test-packages lint-packages
.NOTPARALLEL:

all:
	@scripts/install_packages.sh
	$(configure)
	cmake --build $(BUILD) --parallel $(JOBS) --target ferrule_cli

demo: all
	$(BUILD)/ferrule run examples/digits/model.onnx examples/digits/seven.png --top 3 --labels examples/digits/labels.txt

everything: test-packages $(call python_packages,test)
	$(configure) -DFERRULE_BUILD_TESTS=ON -DFERRULE_BUILD_PYTHON=ON \
	  -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	cmake --build $(BUILD) --parallel $(JOBS)

test: everything $(ONNXRUNTIME)
	$(BUILD)/ferrule_tests --gtest_brief=1
	$(run_python) -m pytest -q

lint: lint-packages $(call python_packages,lint) everything
	$(configure) -DFERRULE_BUILD_BENCHMARKS=ON
	cmake --build $(BUILD) --parallel $(JOBS)
	@clang-format-19 --dry-run --Werror $(cxx_files)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) scripts/check_layers.py
	$(PYTHON) scripts/tidy.py --jobs $(JOBS) $(BUILD)

format: lint-packages $(call python_packages,lint)
	@clang-format-19 -i $(cxx_files)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format

test-models: everything $(call python_packages,models)
	@scripts/install_packages.sh data
	$(run_python) -m pytest -v tests/models
	$(PYTHON) bench/make_models.py $(MODELS)
	FERRULE_MODELS=$(MODELS) FERRULE_CUDA_PLUGIN=$(abspath $(BUILD))/libferrule_simulated_gpu.so \
	  $(run_python) -m pytest -v tests/gpu/test_models.py

# This shows any wide instruction that has leaked out of the kernels which are compiled for it.
# QEMU itself fails when a forked child starts threads.
emulated_tests = $(BUILD)/ferrule_tests --gtest_brief=1 --gtest_filter='-*ForkedChild*'
test-targets: everything
	@scripts/install_packages.sh emulate
	qemu-x86_64 -cpu qemu64 $(emulated_tests)
	qemu-x86_64 -cpu Haswell $(emulated_tests)

bench-kernels:
	@scripts/install_packages.sh bench
	$(configure) -DFERRULE_BUILD_BENCHMARKS=ON
	cmake --build $(BUILD) --parallel $(JOBS) --target ferrule_kernel_bench
	$(BUILD)/ferrule_kernel_bench

bench: everything $(call python_packages,models)
	$(PYTHON) bench/make_models.py $(MODELS)
	$(run_python) bench/race.py $$(dirname $(MODELS)/*/model.onnx) $(RACE)

clean:
	rm -rf $(BUILD)

test-packages:
	@scripts/install_packages.sh test

lint-packages:
	@scripts/install_packages.sh test lint bench

.cache/onnxruntime:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge 'onnxruntime-cpp=1.24.2=*_cpu'

$(VENV)/.%-installed: requirements/%.txt requirements/test.txt | test-packages
	@echo "Installing the Python packages of $< into $(VENV)"
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
