# The everyday commands. Each installs what it needs, and says so.
#
#   make                builds the library and the command line, build/ferrule
#   make demo           classifies a sample picture
#   make test           runs the C++ and Python tests
#   make lint           checks formatting, types, the order of the layers, and runs clang-tidy
#   make format         formats the C++ and Python source
#   make docs           builds the manual, with the C++ and Python reference, in build/site
#   make test-models    compares real models with ONNX Runtime and training with PyTorch, loads a model of 2 GB,
#                       and runs the benchmark models on the simulated GPU
#   make test-portable  runs the C++ tests under QEMU: without AVX, as Haswell, and built for aarch64; and the next two
#   make test-windows   builds for Windows with MinGW, and runs the C++ tests and the conformance cases under Wine
#   make build-macos    compiles and links for macOS on Apple silicon, with Zig
#   make wheels         builds manylinux wheels into dist/, and tries each
#   make sanitize       runs tests under AddressSanitizer with UndefinedBehaviorSanitizer, and under ThreadSanitizer
#   make sanitize-quick runs only the C++ tests, under the first two of those
#   make fuzz           runs each fuzz target for FUZZ_SECONDS; FUZZERS chooses among them
#   make bench          exports the benchmark models and races them against ONNX Runtime
#   make bench-wide     does the same for models of many other kinds
#   make bench-kernels  times single operators

BUILD ?= build
JOBS ?= $(shell nproc)
WERROR ?= OFF
# Where `make bench` keeps its models, and further arguments for bench/race.py.
MODELS ?= .cache/bench
RACE ?=
FUZZERS ?= onnx engine npy csv idx safetensors image
FUZZ_SECONDS ?= 600
# Name another Python on the command line to use its packages as they are.
VENV := .venv
PYTHON := $(VENV)/bin/python
# The original's headers and library, which ours is tested against. Without micromamba those tests are skipped.
ONNXRUNTIME := $(if $(shell command -v micromamba),.cache/onnxruntime)

python_packages = $(if $(filter $(VENV)/%,$(PYTHON)),$(VENV)/.$(1)-installed)
configure_in = cmake -B $(1) $(if $(wildcard $(1)/CMakeCache.txt),,-G Ninja) --log-level=WARNING
configure = $(call configure_in,$(BUILD)) -DFERRULE_WERROR=$(WERROR)
with_tests = -DFERRULE_BUILD_TESTS=ON -DFERRULE_BUILD_PYTHON=ON \
             -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
run_python = PYTHONPATH=$(abspath $(BUILD))/python FERRULE_BUILD=$(abspath $(BUILD)) $(PYTHON)
documented_modules = ferrule $(addprefix ferrule.,data nn nn.functional nn.init nn.utils optim optim.lr_scheduler serve)
cxx_files = $(shell find bench bindings examples fuzz include src tests -regextype egrep -regex '.*\.(c|cc|cpp|cu|h)')

.PHONY: all demo everything test lint format docs test-models test-portable test-windows build-macos wheels \
        sanitize sanitize-quick fuzz bench bench-wide bench-kernels clean test-packages lint-packages dependency-sources
.NOTPARALLEL:

define build_target
	@scripts/install_packages.sh
	$(configure)
	cmake --build $(BUILD) --parallel $(JOBS) --target $(1)
endef

all:
	$(call build_target,ferrule_programs)

demo:
	$(call build_target,ferrule_cli)
	$(BUILD)/ferrule run examples/digits/model.onnx examples/digits/seven.png --top 3 --labels examples/digits/labels.txt

everything: test-packages $(call python_packages,test)
	$(configure) $(with_tests)
	cmake --build $(BUILD) --parallel $(JOBS)

test: everything $(ONNXRUNTIME) .cache/older-onnx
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

docs: everything $(call python_packages,docs)
	@scripts/install_packages.sh docs
	SITE=$(abspath $(BUILD))/site doxygen docs/Doxyfile
	$(run_python) -m pdoc --output-directory $(BUILD)/site/python $(documented_modules)
	@echo "The manual is $(BUILD)/site/index.html, and the Python reference is $(BUILD)/site/python/index.html."

test-models: everything $(call python_packages,models) .cache/optimum
	@scripts/install_packages.sh data
	$(run_python) -m pytest -v tests/models --ignore tests/models/test_wide_training.py
	$(PYTHON) bench/make_wide_models.py $(MODELS)/wide
	FERRULE_MODELS=$(MODELS) $(run_python) -m pytest -v tests/models/test_wide_training.py
	$(PYTHON) bench/make_models.py $(MODELS)
	FERRULE_MODELS=$(MODELS) FERRULE_CUDA_PLUGIN=$(abspath $(BUILD))/libferrule_simulated_gpu.so \
	  $(run_python) -m pytest -v tests/gpu/test_models.py

# This shows any wide instruction that has leaked out of the kernels which are compiled for it.
# QEMU itself fails when a forked child starts threads.
emulated_tests = $(1)/ferrule_tests --gtest_brief=1 --gtest_filter='-*ForkedChild*'
test-portable: everything test-windows build-macos
	@scripts/install_packages.sh emulate
	qemu-x86_64 -cpu qemu64 $(call emulated_tests,$(BUILD))
	qemu-x86_64 -cpu Haswell $(call emulated_tests,$(BUILD))
	$(call configure_in,$(BUILD)-aarch64) --toolchain cmake/toolchains/Aarch64.cmake -DFERRULE_BUILD_TESTS=ON -DFERRULE_CUDA=OFF
	cmake --build $(BUILD)-aarch64 --parallel $(JOBS) --target ferrule_tests
	qemu-aarch64 -cpu neoverse-n1 $(call emulated_tests,$(BUILD)-aarch64)
	qemu-aarch64 -cpu max $(BUILD)-aarch64/ferrule_tests --gtest_brief=1 --gtest_filter='MatmulPrecision*:*Gemm*'

# Configures the folder $(1) with the toolchain $(2), which builds the dependencies too.
configure_for = $(call configure_in,$(1)) --toolchain cmake/toolchains/$(2).cmake -DFERRULE_WERROR=$(WERROR) \
                -DFERRULE_SOURCES_FOLDER=$(abspath .cache/sources)

test-windows: everything dependency-sources $(ONNXRUNTIME) .cache/older-onnx
	@scripts/install_packages.sh windows
	$(call configure_for,$(BUILD)-windows,Mingw) -DFERRULE_BUILD_TESTS=ON
	cmake --build $(BUILD)-windows --parallel $(JOBS) --target ferrule_programs ferrule_shared ferrule_tests
	WINEDEBUG=-all LC_ALL=C.UTF-8 wine $(BUILD)-windows/ferrule_tests.exe --gtest_brief=1
	FERRULE_WINDOWS_BUILD=$(BUILD)-windows $(run_python) -m pytest -q tests/python/test_windows.py

build-macos: dependency-sources $(call python_packages,packaging)
	ZIG="$$($(PYTHON) -c 'import ziglang; print(*ziglang.__path__)')/zig" $(call configure_for,$(BUILD)-macos,ZigMacos)
	cmake --build $(BUILD)-macos --parallel $(JOBS)

wheels: dependency-sources $(call python_packages,packaging)
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" scripts/build_wheels.sh 3.10 3.11 3.12

# Builds the targets $(2) under the sanitizer $(1).
define build_sanitized
	@scripts/install_packages.sh test sanitize
	$(call configure_in,$(BUILD)-$(1)) $(with_tests) -DFERRULE_SANITIZER=$(1) -DFERRULE_CUDA=OFF \
	  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19
	cmake --build $(BUILD)-$(1) --parallel $(JOBS) --target $(2)
endef
# Python itself is not instrumented, and leaves memory behind at its exit.
sanitized_python = LD_PRELOAD="$$(clang-19 -print-file-name=libclang_rt.asan-$$(uname -m).so) libstdc++.so.6" \
                   ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(abspath $(BUILD))-address/python $(PYTHON)
sanitized_tests = conformance bad_operands limits operator_corners reading reported_faults
threaded_tests = Batching*:Generator*:Concurrency*:AsynchronousRuns*:PlanCache*:*Threads*:*Stream*:OnEachDevice*:*/OnEachDevice*:ParallelExecution*:Cancelling*:CInterface*

sanitize-quick: $(call python_packages,test)
	$(call build_sanitized,address,ferrule_tests)
	$(BUILD)-address/ferrule_tests --gtest_brief=1

# ThreadSanitizer cannot follow a forked child that starts threads.
sanitize: sanitize-quick
	$(call build_sanitized,address,_native)
	$(sanitized_python) -m pytest -q --capture=sys $(sanitized_tests:%=tests/python/test_%.py)
	$(call build_sanitized,thread,ferrule_tests)
	TSAN_OPTIONS=suppressions=tests/thread_sanitizer.supp \
	  $(BUILD)-thread/ferrule_tests --gtest_brief=1 --gtest_filter='$(threaded_tests)-*ForkedChild*'

# What each run adds to the inputs in .cache/fuzz serves the next.
fuzz: everything
	$(call build_sanitized,address,fuzzers)
	$(run_python) fuzz/make_seeds.py .cache/fuzz
	for name in $(FUZZERS); do \
	  $(BUILD)-address/fuzz/$${name}_fuzzer .cache/fuzz/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=25 \
	    -artifact_prefix=.cache/fuzz/$$name- || exit; \
	done

bench-kernels:
	@scripts/install_packages.sh bench
	$(configure) -DFERRULE_BUILD_BENCHMARKS=ON
	cmake --build $(BUILD) --parallel $(JOBS) --target ferrule_kernel_bench
	$(BUILD)/ferrule_kernel_bench

bench: everything $(call python_packages,models)
	$(PYTHON) bench/make_models.py $(MODELS)
	$(run_python) bench/race.py $$(dirname $(MODELS)/*/model.onnx) $(RACE)

bench-wide: everything $(call python_packages,models)
	$(PYTHON) bench/make_wide_models.py $(MODELS)/wide
	$(run_python) bench/race.py $(MODELS)/wide/* $(RACE)

clean:
	rm -rf $(BUILD) $(BUILD)-aarch64 $(BUILD)-address $(BUILD)-thread $(BUILD)-windows $(BUILD)-macos build-wheel

test-packages:
	@scripts/install_packages.sh test

dependency-sources:
	@scripts/install_packages.sh sources
	scripts/debian_sources.sh .cache/sources

lint-packages:
	@scripts/install_packages.sh test lint bench

# The last release that ships its cases of whole models, which are in the oldest opsets.
.cache/older-onnx: | $(call python_packages,test)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --target $@ onnx==1.22.0

# Its exporter needs an older transformers than the other tests have.
.cache/optimum: | $(call python_packages,models)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --target $@ optimum==2.3.1 optimum-onnx==0.1.0 \
	  transformers==4.57.6 tokenizers==0.22.1 huggingface_hub==0.36.2 requests urllib3 charset_normalizer

.cache/onnxruntime:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge 'onnxruntime-cpp=1.24.2=*_cpu'

$(VENV)/.%-installed: requirements/%.txt requirements/test.txt | test-packages
	@echo "Installing the Python packages of $< into $(VENV)"
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
