# Meson does the building. Each target first installs what it needs: see scripts/setup.sh.

PREFIX ?= /usr/local

TEST_OPTIONS := -Dtests=true -Dbench=true -Dwerror=true
WITH_TOOLS := scripts/with-tools.sh
GROUPS := $(basename $(notdir $(wildcard scripts/groups/*.sh)))
# More workers than cores, since a test mostly waits for its server.
PYTEST := $(WITH_TOOLS) .tools/venv/bin/pytest tests/e2e -n 4 --dist worksteal $(PYTEST_ARGS)
# The fault tests at their full size. `make test` runs the same files in their short form.
IN_FULL := $(WITH_TOOLS) .tools/venv/bin/pytest --full --timeout=0 $(PYTEST_ARGS)

# The steps share build folders, and the tests measure time.
.NOTPARALLEL:
.PHONY: all run install uninstall deb test-package test-container \
	test test-quick test-unit test-e2e test-sanitize test-bench test-conda \
	test-setup-faults test-soak test-overload test-crashes test-fuzz test-schema test-vm \
	test-cluster test-tools test-build sanitize-build lint format bench clean distclean

all:
	@scripts/setup.sh build console
	@scripts/build.sh build

run:
	@scripts/setup.sh build console guests
	@scripts/build.sh build
	@scripts/demo.sh

install uninstall:
	@scripts/install.sh $@ "$(PREFIX)" "$(DESTDIR)"

deb:
	@scripts/make-deb.sh

test:
	@scripts/test-all.sh

test-quick: test-unit
	$(PYTEST) --part quick

test-tools:
	@scripts/setup.sh build console guests test lint $(GROUPS) $(MORE_GROUPS)

test-build: test-tools
	@scripts/build.sh build $(TEST_OPTIONS)

test-unit: test-build
	$(WITH_TOOLS) meson test -C build --print-errorlogs

test-e2e: test-build
	@scripts/setup.sh images
	$(PYTEST)

sanitize-build: test-tools
	@scripts/build.sh build-sanitize -Dtests=true -Dwerror=true -Db_sanitize=address,undefined \
		-Doptimization=g -Dc_args=-g1

test-sanitize: export UBSAN_OPTIONS := halt_on_error=1:print_stacktrace=1
test-sanitize: sanitize-build
	$(WITH_TOOLS) meson test -C build-sanitize --print-errorlogs
	HUTCH_BINARY="$(CURDIR)/build-sanitize/hutch" $(PYTEST) --part quick

test-bench: test-build
	@scripts/bench.sh --short >/dev/null

test-setup-faults: test-build
	$(IN_FULL) -n 4 --dist worksteal tests/e2e/test_setup_faults.py

test-soak: test-build
	$(IN_FULL) tests/e2e/test_soak.py

test-overload: test-build
	$(IN_FULL) tests/e2e/test_overload.py tests/e2e/test_large_bodies.py

test-crashes: test-build
	$(IN_FULL) tests/e2e/test_crashes.py tests/e2e/test_full_disk.py

test-fuzz: test-build
	$(IN_FULL) tests/e2e/test_fuzz.py

test-schema: export UBSAN_OPTIONS := halt_on_error=1:print_stacktrace=1
test-schema: sanitize-build
	HUTCH_BINARY="$(CURDIR)/build-sanitize/hutch" $(IN_FULL) tests/e2e/test_schema.py

test-vm: test-build
	$(IN_FULL) tests/e2e/test_vm.py

test-package test-container: test-build
	@scripts/setup.sh images
	$(IN_FULL) tests/e2e/$(subst -,_,$@).py

test-cluster: test-build
	$(IN_FULL) tests/e2e/test_cluster.py tests/e2e/test_ray.py

test-conda:
	scripts/test-conda.sh

# clang-tidy needs the compile commands and the generated headers.
lint: test-build
	@scripts/lint.sh

format:
	@scripts/setup.sh lint
	@scripts/lint.sh format

bench:
	@scripts/setup.sh build console guests bench gvisor wasm e2b
	@scripts/build.sh build -Dbench=true
	@scripts/bench.sh

clean:
	rm -rf build build-sanitize build-fuzz build-install build-deb

distclean: clean
	rm -rf .tools node_modules
