# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C++20 compiler.

PYTHON ?= python3
WERROR ?= OFF
# The processes that share a run of tests. With 0, pytest runs them in its own.
JOBS ?= $(shell nproc)

BIN := .venv/bin
PARALLEL := --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal
INSTALL := install --quiet --constraint .ci/constraints.txt
NATIVE := CMakeLists.txt $(shell find native -type f)
BUILD_REQUIREMENTS := import tomllib; \
    print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")
CLIENTS := import tomllib; \
    print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["clients"])
SHARING := import sysconfig; print("import site; site.addsitedir(%r)" % sysconfig.get_path("purelib"))

.PHONY: demo test test-browser test-conformance test-gpu test-models test-packages test-sanitizers test-wheels \
    fuzz lint bench
.NOTPARALLEL:

demo: .venv/plait-base.stamp
	$(BIN)/plait demo

test: .venv/plait-test.stamp
	$(BIN)/pytest $(PARALLEL)

# These need Chromium on the PATH.
test-browser: .venv/plait-browser.stamp
	$(BIN)/pytest -m browser

test-conformance: .venv/plait-test.stamp
	$(BIN)/pytest $(PARALLEL) -m conformance

# Needs an NVIDIA GPU. The tests that compare with NVIDIA's headers and libraries need none.
test-gpu: .venv/plait-test-gpu.stamp
	$(BIN)/pytest tests/devices/cuda/test_declarations.py -rfEs
	$(BIN)/pytest $(PARALLEL) -m gpu -rfEs
	$(BIN)/python -m benchmarks.gpu

fuzz: .venv/plait-test.stamp
	$(BIN)/pytest $(PARALLEL) -m fuzz

test-packages: .venv/plait-models.stamp
	cd tests && $(abspath $(BIN))/python -m support.package_suites

# A file's tests stay in one process, where they share compiled models.
test-models: .venv/plait-models.stamp .venv-clients/stamp
	$(BIN)/pytest $(PARALLEL) --dist loadfile -m models

# The summary names each version of Python that is not installed, and so was skipped.
test-wheels: .venv/plait-dev.stamp
	$(BIN)/pytest $(PARALLEL) -m wheels -rfEs tests/release

lint: .venv/plait-dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/plait-bench.stamp
	$(BIN)/python -m benchmarks

# The build tools stay in .venv, so that rebuilding the native core is incremental.
.venv/build-tools.txt: pyproject.toml .ci/constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -c '$(BUILD_REQUIREMENTS)' > $@.new
	$(BIN)/pip $(INSTALL) --requirement $@.new cmake ninja
	mv $@.new $@

# An editable install with the extra that the stamp names; "base" has none. It gets bytecode, as
# other installs do, or under PYTHONDONTWRITEBYTECODE each process would compile the source again.
.venv/plait-%.stamp: .venv/build-tools.txt $(NATIVE)
	SKBUILD_BUILD_DIR=build/editable SKBUILD_CMAKE_DEFINE=PLAIT_WERROR=$(WERROR) \
	    $(BIN)/pip $(INSTALL) --no-build-isolation --editable '.$(filter-out [base],[$*])'
	$(BIN)/python -m compileall -q src
	touch $@

# The `clients` extra, in an environment that sees the packages of .venv behind its own.
.venv-clients/stamp: pyproject.toml | .venv/plait-models.stamp
	$(BIN)/python -m venv --without-pip .venv-clients
	$(BIN)/python -c '$(SHARING)' > "$$(.venv-clients/bin/python $(SITE_PACKAGES))/shared.pth"
	set -f; .venv-clients/bin/python -m pip $(INSTALL) $$($(BIN)/python -c '$(CLIENTS)')
	touch $@

# The runtime's tests on instrumented builds, with GCC on Linux. Python itself is not instrumented,
# so the sanitizer's library is preloaded. The tests expect a failed allocation to return.
# NumPy's BLAS gets no threads, since ThreadSanitizer cannot see how they synchronise.
test-sanitizers: sanitize-thread sanitize-address

SANITIZED_TESTS := tests/runtime tests/scheduling/test_program.py tests/api/test_repeat.py \
    tests/api/jit/test_repeat.py tests/api/jit/test_siblings.py \
    tests/kernels/regions/test_calls_and_lists.py tests/kernels/regions/test_loops.py \
    tests/api/jit/test_independent_loops.py \
    tests/devices/cuda/test_driver.py tests/devices/cuda/test_cublas.py \
    tests/devices/cuda/test_cudnn.py \
    tests/test_random_programs.py
TSAN_BLIND := $(CURDIR)/tests/support/tsan_suppressions.txt
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

sanitize-thread: PRELOAD := libtsan.so
sanitize-address: PRELOAD := libasan.so libstdc++.so
# The environment has only Plait of its own, and sees the other packages of .venv.
sanitize-%: .venv/plait-test.stamp
	$(BIN)/python -m venv --without-pip .venv-$*
	$(BIN)/python $(SITE_PACKAGES) > "$$(.venv-$*/bin/python $(SITE_PACKAGES))/shared.pth"
	SKBUILD_BUILD_DIR=build/$* SKBUILD_CMAKE_DEFINE=PLAIT_SANITIZE=$* SKBUILD_INSTALL_STRIP=false \
	    .venv-$*/bin/python -m pip install --quiet --no-build-isolation --no-deps --ignore-installed .
	OPENBLAS_NUM_THREADS=1 \
	TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1:die_after_fork=0:suppressions=$(TSAN_BLIND) \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	LD_PRELOAD="$(foreach library,$(PRELOAD),$(shell $(CXX) -print-file-name=$(library)))" \
	    .venv-$*/bin/python -m pytest $(PARALLEL) --capture=sys $(SANITIZED_TESTS)
