# Each target sets up what it needs, in ignored folders. docs/contributing.md has the details.
PYTHON ?= python3
VENV := .tools/venv
BIN := $(VENV)/bin
BUILD_BIN := .tools/venv-build/bin
DEMO_BIN := .tools/venv-demo/bin
RUST := Cargo.toml Cargo.lock .cargo/config.toml \
	$(shell find core config order remote terraform cli -path '*/src/*' -o -name Cargo.toml)
PYTHON_SOURCES := pyproject.toml scripts/wheel_backend.py $(wildcard js/cdk/*.cjs) config/keylatch.schema.json \
	$(shell find bindings-python -type f -not -path '*/tests/*' -not -name '*.pyc')
JS_SOURCES := package.json config/keylatch.schema.json tsconfig.json $(wildcard scripts/*.mjs) \
	$(shell find js bindings-node bindings-wasm -type f -not -path '*/tests/*' -not -path '*/generated/*')

# What is shipped or measured is optimised, and loads with an old glibc. The tests get a quick build.
KEYLATCH_PROFILE ?= $(if $(filter dist bench test-all test-install soak soak-remote,$(MAKECMDGOALS)),release,dev)
export KEYLATCH_PROFILE
PROFILE := $(KEYLATCH_PROFILE)
CHECK_GLIBC := true
ifeq ($(PROFILE),release)
PORTABLE := scripts/old-glibc.sh
LINKER := $(if $(filter Linux-x86_64,$(shell uname)-$(shell uname -m)),.tools/old-glibc/.complete)
CHECK_GLIBC := $(if $(filter Linux,$(shell uname)),scripts/check-glibc.sh,true)
endif

TERRAFORMS := $(patsubst %,.tools/%/.complete,terraform terraform-oldest opentofu opentofu-oldest terragrunt \
	more-providers aws-provider)
TESTS_JS := tests/node_modules/keylatch/.ready
EXAMPLES_JS := examples/node_modules/keylatch/.ready

# Which tests pytest runs. `make test-all` and `make test-install` add to them.
MARKS := not from_source $(if $(TEST_ALL),,and not slow)

# What the bindings' own suites run on. The other suites use this machine's Python and Node.
PYTHONS := $(if $(TEST_ALL),3.10) 3.14
NODES := $(if $(TEST_ALL),node20) node24

ifneq ($(MAKECMDGOALS),clean)
MISSING := $(shell sh scripts/prerequisites.sh $(PYTHON))
$(if $(MISSING),$(error $(MISSING)))
endif

# Nothing here may phone home or look for a cloud.
export CHECKPOINT_DISABLE := 1
export AWS_EC2_METADATA_DISABLED := true
export DENO_NO_UPDATE_CHECK := 1
export DO_NOT_TRACK := 1
export npm_config_update_notifier := false

# The tests start Python thousands of times. It must not compile each module, or unpack AWS CDK, again.
unexport PYTHONDONTWRITEBYTECODE
export JSII_RUNTIME_PACKAGE_CACHE_ROOT := $(CURDIR)/.tools/jsii

.PHONY: test quick lint fmt demo demo-setup bench soak soak-remote mutants api check-rules docs dist clean
.PHONY: test-rust test-loom test-python test-memcheck test-node test-runtimes test-terraform
.PHONY: test-remote test-packages test-install test-soak test-all differential
.PHONY: test-setup test-suites test-compiled first-build system-tools lint-rustdoc lint-platforms test-free-threaded
.DELETE_ON_ERROR:

# Downloads overlap with compiling, and the suites that mostly wait run beside those that compute.
test:
	@$(MAKE) --jobs=3 --no-print-directory test-setup
	@$(MAKE) --jobs=2 --no-print-directory --output-sync=target test-suites test-compiled

# The first two have three workers each. The others mostly use one core, so they go in pairs.
test-suites:
	@$(MAKE) --no-print-directory test-remote
	@$(MAKE) --no-print-directory test-terraform
	@$(MAKE) --jobs=2 --no-print-directory test-runtimes test-packages test-loom test-node test-python

# The compiler gives way to the suite beside it, whose leases run on a real clock.
test-compiled:
	@nice $(MAKE) --jobs=1 --no-print-directory test-rust lint

# Adds what is slow and seldom finds anything, and tests the optimised packages.
test-all: export TEST_ALL := 1
test-all:
	@$(MAKE) --no-print-directory test
	@$(MAKE) --no-print-directory lint-rustdoc lint-platforms test-free-threaded test-memcheck test-soak

test-setup: first-build $(VENV)/keylatch $(TERRAFORMS) $(TESTS_JS) build/examples/ready \
		.tools/actionlint/.complete $(PYTHONS:%=.tools/venv%/keylatch) system-tools
	@:

# The longest step needs no tool, so it starts at once. It has the program that the stores' tests run.
first-build:
	cargo build-for-tests

# One at a time, since apt has one lock.
system-tools:
	for tool in postgresql pgbouncer chromium minio $(NODES); do scripts/tool.sh $$tool || exit; done

quick: $(VENV)/keylatch lib/index.mjs
	cargo test --package keylatch --test api --test scenarios
	$(BIN)/pytest -m '$(MARKS)' bindings-python/tests
	node --test bindings-node/tests/*.test.mjs

lint: $(VENV)/keylatch lib/index.mjs build/examples/ready .tools/actionlint/.complete
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	RUSTFLAGS="--cfg loom" cargo clippy --package keylatch --test loom --test loom_backend \
		--target-dir target/loom -- -D warnings
	node scripts/lint-wasm.mjs
	$(BIN)/python scripts/check_imports.py
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy bindings-python/python scripts
	for example in examples/*/*.py; do $(BIN)/mypy $$example || exit; done
	$(BIN)/python -m mypy.stubtest keylatch._native
	npx biome ci --error-on-warnings
	npx tsc --noEmit
	.tools/actionlint/bin/actionlint .github/workflows/*.yml

lint-rustdoc:
	RUSTDOCFLAGS="-D warnings" cargo doc --package keylatch --package keylatch-remote --no-deps --all-features

lint-platforms:
	scripts/check-platforms.sh

fmt: $(VENV)/ready node_modules/.ready
	cargo fmt --all
	$(BIN)/ruff check --fix --exit-zero --quiet
	$(BIN)/ruff format
	npx biome check --write

test-rust:
	cargo test --all-features

test-loom:
	RUSTFLAGS="--cfg loom" cargo test --package keylatch --test loom --test loom_backend \
		--target-dir target/loom

test-python: $(PYTHONS:%=.tools/venv%/keylatch)
	for version in $(PYTHONS); do .tools/venv$$version/bin/pytest -m '$(MARKS)' bindings-python/tests || exit; done

test-free-threaded: .tools/venv3.14t/keylatch
	.tools/venv3.14t/bin/pytest bindings-python/tests

# The Python binding frees its own objects. CPython itself reads uninitialised memory by design.
test-memcheck: $(VENV)/keylatch
	bin=$$(scripts/tool.sh valgrind) && PYTHONMALLOC=malloc $$bin/valgrind --quiet --error-exitcode=1 \
		--undef-value-errors=no --fair-sched=yes $(BIN)/python -m pytest \
		$(patsubst %,bindings-python/tests/test_%.py,objects loops events)

test-node: lib/index.mjs
	for node in $(NODES); do \
		bin=$$(scripts/tool.sh $$node) && $$bin/node --test bindings-node/tests/*.test.mjs || exit; done

test-runtimes: $(TESTS_JS) $(EXAMPLES_JS)
	bin=$$(scripts/tool.sh chromium) && CHROMIUM=$$bin/chromium node --test tests/runtimes/*.test.mjs
	node --test tests/consumers/*.test.mjs

# In parallel, so that downloads and the last, serial step of each Rust build overlap with compiling.
demo:
	@$(MAKE) --jobs --no-print-directory demo-setup
	@$(DEMO_BIN)/python examples/security-groups/demo.py
	@$(DEMO_BIN)/python tests/e2e/demo.py

demo-setup: .tools/venv-demo/keylatch build/examples/ready .tools/terraform/.complete
	@:

test-terraform: $(VENV)/keylatch $(TESTS_JS) build/examples/ready $(TERRAFORMS)
	node --test tests/cdktf/*.test.mjs
	$(BIN)/pytest -n 3 --dist worksteal -m '$(MARKS)' tests/e2e tests/differential

# Compares the wrapper with plain Terraform and OpenTofu, on stacks that are made up from seeds.
SEED ?= 0
CASES ?= 500
differential: $(VENV)/keylatch $(TERRAFORMS)
	PYTHONPATH=tests/e2e $(BIN)/python tests/differential/main.py $(SEED) $(CASES)

test-remote: $(VENV)/keylatch $(TESTS_JS) .tools/terraform/.complete .tools/more-providers/.complete
	for tool in postgresql pgbouncer minio; do scripts/tool.sh $$tool || exit; done
	$(BIN)/pytest -n 3 --dist worksteal -m '$(MARKS)' tests/remote

soak-remote: $(VENV)/keylatch .tools/terraform/.complete .tools/more-providers/.complete
	STACK_ROUNDS=20 $(BIN)/pytest tests/remote -k three_stacks
	for store in postgres s3; do PYTHONPATH=tests/e2e $(BIN)/python tests/remote/history.py $$store 100000 || exit; done

test-packages: build/dist/ready $(VENV)/keylatch $(TESTS_JS) .tools/terraform/.complete
	$(BIN)/pytest -m '$(MARKS)' tests/packages

test-install: build/dist/ready $(VENV)/keylatch $(TESTS_JS) .tools/terraform/.complete
	$(BIN)/pytest tests/packages

# Breaks the product in one way after another, and checks that the suites notice.
mutants:
	$(PYTHON) scripts/mutants.py

# Records a change to the public surface in api/.
api: $(VENV)/keylatch lib/index.mjs
	$(BIN)/python tests/packages/surface.py

# Checks the built-in rules against the schemas of the real providers.
check-rules: $(patsubst %,.tools/%/.complete,terraform rule-providers aws-provider more-providers) $(VENV)/keylatch
	$(BIN)/python scripts/check_rules.py

# Rewrites the pages that are made from the source.
docs:
	$(PYTHON) scripts/api_reference.py
	WRITE_DOCS=1 cargo test --package keylatch-config --test pages

dist: build/dist/ready
	rm -rf dist && mkdir dist
	cp build/dist/keylatch* dist

test-soak: OPERATIONS := 200000
soak: OPERATIONS := 10000000
test-soak soak: $(VENV)/keylatch .tools/venv3.14t/keylatch $(TESTS_JS) .tools/terraform/.complete
	$(BIN)/python tests/soak/soak.py $$(($(OPERATIONS) / 5))
	.tools/venv3.14t/bin/python tests/soak/soak.py $$(($(OPERATIONS) / 5))
	node tests/soak/soak.mjs $(OPERATIONS)
	$(if $(filter soak,$@),STACK_ROUNDS=12 $(BIN)/pytest tests/e2e -k staggered)

# `make bench WRITE=1` also rewrites the table in docs/performance.md. `ONLY=text` picks workloads.
bench: $(VENV)/keylatch $(TESTS_JS) .tools/terraform/.complete .tools/aws-provider/.complete
	$(BIN)/pip install --quiet --group bench
	$(PORTABLE) cargo run --quiet --release --package keylatch-bench >build/bench.jsonl
	$(BIN)/python tests/bench/in_python.py >>build/bench.jsonl
	for node in node20 node24; do for engine in native wasm; do bin=$$(scripts/tool.sh $$node) && \
		$$bin/node --expose-gc tests/bench/in-node.mjs $$engine >>build/bench.jsonl || exit; done; done
	bin=$$(scripts/tool.sh chromium) && CHROMIUM=$$bin/chromium node tests/bench/across-tabs.mjs >>build/bench.jsonl
	for part in across_processes across_machines with_terraform growth; do \
		$(BIN)/python tests/bench/$$part.py >>build/bench.jsonl || exit; done
	@$(BIN)/python tests/bench/main.py $(if $(WRITE),--write) <build/bench.jsonl

clean:
	rm -rf .tools build dist lib target node_modules tests/node_modules examples/node_modules */generated

# Builds

# A change of profile builds the packages again.
build/profile-$(PROFILE):
	mkdir -p $(@D) && rm -f build/profile-* && touch $@

lib/index.mjs: $(RUST) $(JS_SOURCES) build/profile-$(PROFILE) node_modules/.ready | $(LINKER)
	$(PORTABLE) node scripts/build-npm.mjs
	$(CHECK_GLIBC) lib/native/*/*

build/npm/ready: lib/index.mjs README.md
	rm -rf $(@D) && mkdir -p $(@D)
	node scripts/pack-npm.mjs $(@D)
	touch $@

build/dist/ready: build/wheel/ready build/npm/ready
	rm -rf $(@D) && mkdir -p $(@D)
	cp build/wheel/*.whl build/npm/*.tgz $(@D)
	$(BUILD_BIN)/maturin sdist --out $(@D)
	touch $@

build/examples/ready: $(EXAMPLES_JS) $(wildcard examples/*/*.ts)
	npx tsc --project examples
	mkdir -p $(@D) && touch $@

build/wheel/ready: $(RUST) $(PYTHON_SOURCES) build/profile-$(PROFILE) .tools/venv-build/ready | $(LINKER)
	rm -rf $(@D)
	$(PORTABLE) $(BUILD_BIN)/python scripts/wheel_backend.py
	$(PORTABLE) $(BUILD_BIN)/maturin build --profile $(PROFILE) --out $(@D) --interpreter $(BUILD_BIN)/python
	$(CHECK_GLIBC) build/wheel-data/scripts/* target/release/libkeylatch_python.so
	touch $@

build/wheel3.14t/ready: build/wheel/ready .tools/venv3.14t/ready
	rm -rf $(@D)
	$(PORTABLE) $(BUILD_BIN)/maturin build --profile $(PROFILE) --out $(@D) --interpreter .tools/venv3.14t/bin/python \
		--target-dir target/free-threaded
	touch $@

# Set-up

$(patsubst %,%/keylatch,$(VENV) .tools/venv-demo .tools/venv3.10 .tools/venv3.14): %/keylatch: \
		%/ready build/wheel/ready
	$*/bin/pip install --quiet --force-reinstall --no-index build/wheel/*.whl
	touch $@

.tools/venv3.14t/keylatch: .tools/venv3.14t/ready build/wheel3.14t/ready
	$(@D)/bin/pip install --quiet --force-reinstall --no-index build/wheel3.14t/*.whl
	touch $@

$(VENV)/ready: GROUPS := test lint demo cdk recipes remote providers e2e
.tools/venv-build/ready: GROUPS := build
.tools/venv-demo/ready: GROUPS := demo
$(VENV)/ready .tools/venv-build/ready .tools/venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile 'pip>=25.1'
	$(@D)/bin/pip install --quiet --no-compile $(GROUPS:%=--group %)
	touch $@

$(patsubst %,.tools/venv%/ready,3.10 3.14 3.14t): .tools/venv%/ready: pyproject.toml
	bin=$$(scripts/tool.sh python$*) && $$bin/python -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pip>=25.1'
	$(@D)/bin/pip install --quiet --group $(if $(filter %t,$*),test-free-threaded,test)
	touch $@

.tools/%/.complete:
	scripts/tool.sh $*

node_modules/.ready: package-lock.json
	npm ci --ignore-scripts
	touch $@

tests/node_modules/.ready examples/node_modules/.ready: %/node_modules/.ready: %/package-lock.json
	cd $* && npm ci --ignore-scripts
	touch $@

# The tests and examples get the package as users do, from the tarball.
$(TESTS_JS) $(EXAMPLES_JS): %/keylatch/.ready: %/.ready build/npm/ready
	rm -rf $(@D) && mkdir $(@D)
	tar -xzf build/npm/*.tgz -C $(@D) --strip-components 1
	touch $@
