# make demo [FOLDER=photos/]   time the loader beside the stock DataLoader
# make test [PYTEST_ARGS=...]  run the tests
# make test-quick              run the main ones, in about a minute
# make wheel [DIST=dist]       build a wheel that needs no compiler where it is installed
# make docs                    build the guide and the reference into build/site
# make lint                    check formatting, lint and types
# make format                  reformat the Python and C++ sources
#
# Each installs what it needs into $(VENV). If $(PYTHON) already has a torch, that torch is the one used.

PYTHON ?= python3
VENV ?= .venv
export DIST ?= dist

# A tool that $(PYTHON) already has is not installed again, so its scripts go on the path too.
PYTHON_SCRIPTS = $(shell "$(PYTHON)" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
IN_VENV = PATH="$(abspath $(VENV))/bin:$$PATH:$(PYTHON_SCRIPTS)"
# The test processes fill the cores, and torch's own threads would only spin. Files go in the order of their names,
# since xdist would leave those with the fewest tests to the end, and they are the slowest.
PYTEST = OMP_NUM_THREADS=1 python -m pytest -n auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder
COMMA = ,
NATIVE_SOURCES = $(shell find csrc tests benchmarks .ci -name '*.h' -o -name '*.cpp' -o -name '*.hip')
QUICK_TESTS = tests/draws tests/ops/test_operators.py tests/targets/test_loading.py tests/test_layers.py tests/record/test_chains.py \
	$(addprefix tests/loader/test_,$(addsuffix .py,drop_in errors order pixels resume)) \
	tests/transforms/test_compile.py::test_each_family_compiles_once_and_gives_the_eager_result

.PHONY: demo test test-quick wheel docs lint format

demo: $(VENV)/.installed
	$(IN_VENV) python -m torch_rocal bench $(if $(FOLDER),"$(FOLDER)")

test: $(VENV)/.installed-test
	$(IN_VENV) $(PYTEST) $(PYTEST_ARGS)

test-quick: $(VENV)/.installed-test
	$(IN_VENV) $(PYTEST) $(QUICK_TESTS) -k "not emulator" $(PYTEST_ARGS)

wheel: $(VENV)/.installed-wheel
	$(IN_VENV) python scripts/make_wheel.py "$$DIST"

docs: $(VENV)/.installed-docs
	$(IN_VENV) python -m mkdocs build --strict

lint: $(VENV)/.installed-lint
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) python -m mypy
	@$(IN_VENV) clang-format --dry-run --Werror $(NATIVE_SOURCES) && echo "clang-format: no changes needed"

format: $(VENV)/.installed-lint
	$(IN_VENV) ruff check --select I --fix .
	$(IN_VENV) ruff format .
	@$(IN_VENV) clang-format -i $(NATIVE_SOURCES)

$(VENV)/.installed: pyproject.toml
	"$(PYTHON)" scripts/make_venv.py "$(VENV)"
	@touch "$@"

# The stem is an extra, or several with commas between them.
$(VENV)/.installed-%: pyproject.toml
	"$(PYTHON)" scripts/make_venv.py "$(VENV)" --extra $*
	@touch "$@" "$(VENV)/.installed" $(foreach extra,$(subst $(COMMA), ,$*),"$(VENV)/.installed-$(extra)")
