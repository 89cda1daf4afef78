# make                                  builds build/tokspur
# make serve [MODEL=...] [ARGS='...']   builds it, downloads a model and serves it
# make test [ARGS='pytest flags']       runs every test
# make lint [FOLDERS='src/text ...']    checks format, style and types
#
# Each first installs what it needs and this machine lacks. This file suits macOS's GNU make 3.81.

BUILD = build
VENV = .venv
WERROR = OFF

CONFIGURE = cmake -B "$(BUILD)" -G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
            -DTOKSPUR_WERROR=$(WERROR)

# Through the environment, so that the shell does not read a path's spaces and quotes.
export MODEL

.PHONY: all serve test lint clean
.NOTPARALLEL:

all:
	@bash scripts/install.sh build
	@$(CONFIGURE) >/dev/null
	@cmake --build "$(BUILD)" --target tokspur

serve: all
	@exec "$(BUILD)/tokspur" serve $${MODEL:+--model "$$MODEL"} $(ARGS)

test:
	@bash scripts/install.sh build test
	@bash scripts/venv.sh "$(VENV)"
	@$(CONFIGURE) -DTOKSPUR_TESTS=ON >/dev/null
	@cmake --build "$(BUILD)"
	ctest --test-dir "$(BUILD)" --output-on-failure --no-tests=error
	@grep -A1 ': Skipped$$' "$(BUILD)/Testing/Temporary/LastTest.log" || true
	TOKSPUR_BUILD="$(BUILD)" "$(VENV)/bin/python" -m pytest $(ARGS)

lint:
	@bash scripts/install.sh build lint
	@bash scripts/venv.sh "$(VENV)"
	"$(VENV)/bin/python" scripts/lint.py $(FOLDERS)

clean:
	rm -rf "$(BUILD)"
