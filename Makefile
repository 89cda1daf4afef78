# make                                  builds build/tokspur
# make serve [MODEL=...] [ARGS='...']   builds it, downloads a model and serves it
# make doctor                           builds it, and checks its kernels on this machine
# make test [ARGS='pytest flags']       runs every test
# make lint [FOLDERS='src/tokenizer ...']    checks format, style and types
# make qualify MODEL=... [ARGS='...']   times coding tasks beside the rivals
# make package [CUDA=ON]                archives the executable, its manual and its notices
# make macos [ARGS='cmake flags']       on Debian, cross-builds build/macos/tokspur for a Mac
# make macos-tests                      the same, with the C++ tests
# make cuda-check                       compiles the CUDA code, with or without a GPU
# make apple-fit [KERNELS=common]       on Debian, holds the kernels to an Apple GPU's budgets
# make fuzz [ARGS='TARGET --seconds N'] fuzzes the parsers under ASan and UBSan
# make tsan [ARGS='soak flags']         soaks the server under ThreadSanitizer
#
# Each first installs what it needs and this machine lacks. This file suits macOS's GNU make 3.81.

BUILD = build
VENV = .venv
WERROR = OFF
# How many test programs or files run at once. Each of pytest's workers loads PyTorch.
JOBS = 2
# Apple's metal-cpp headers. By default a Mac downloads them, and Linux takes them from a package.
METAL_CPP ?= $(if $(filter Linux,$(shell uname -s)),$(BUILD)/metal-cpp)

CONFIGURE = cmake -B "$(BUILD)" -G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
            -DTOKSPUR_WERROR=$(WERROR) -DMETAL_CPP:PATH="$(METAL_CPP)" $(if $(CUDA),-DTOKSPUR_CUDA=$(CUDA))

# Through the environment, so that the shell does not read a path's spaces and quotes.
export MODEL
# The virtual environment's modules are compiled when they are first imported, and only then.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all serve doctor test lint qualify package macos macos-tests clean test-tools
.NOTPARALLEL:

all:
	@bash scripts/install.sh build
	@$(CONFIGURE) >/dev/null
	@cmake --build "$(BUILD)" --target tokspur

serve: all
	@exec "$(BUILD)/tokspur" serve $${MODEL:+--model "$$MODEL"} $(ARGS)

doctor: all
	@"$(BUILD)/tokspur" doctor

test-tools:
	@bash scripts/install.sh build test
	@bash scripts/venv.sh "$(VENV)"
	@test -z "$(METAL_CPP)" || bash scripts/metal_cpp.sh "$(VENV)/bin/python" "$(METAL_CPP)" || \
	  echo "WARNING: without metal-cpp, the Metal host code is NOT checked. METAL_CPP= names a copy."

test: test-tools
	@$(CONFIGURE) -DTOKSPUR_TESTS=ON >/dev/null
	@cmake --build "$(BUILD)"
	ctest --test-dir "$(BUILD)" --output-on-failure --no-tests=error --parallel $(JOBS)
	@grep -A1 ': Skipped$$' "$(BUILD)/Testing/Temporary/LastTest.log" || true
	TOKSPUR_BUILD="$(BUILD)" OMP_NUM_THREADS=1 "$(VENV)/bin/python" -m pytest \
	  --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder --durations 20 $(ARGS)

lint: test-tools
	@bash scripts/install.sh lint
	METAL_CPP="$(METAL_CPP)" "$(VENV)/bin/python" scripts/lint.py $(FOLDERS)

qualify: all test-tools
	@exec "$(VENV)/bin/python" -m bench.qualify $${MODEL:+--model "$$MODEL"} $(ARGS)

package: all
	@bash scripts/install.sh package
	@bash scripts/package.sh "$(BUILD)"

macos macos-tests: test-tools
	@bash scripts/cross_macos.sh "$(VENV)/bin/python" "$(METAL_CPP)" "$(BUILD)/macos" \
	  -DTOKSPUR_TESTS=$(if $(filter macos-tests,$@),ON,OFF) $(ARGS)

# The kernels are not optimised, which would take seven times as long.
CUDA_OBJECTS = src/backend/gpu/CMakeFiles/tokspur_gpu.dir/cuda
.PHONY: cuda-check apple-fit fuzz tsan
cuda-check:
	@bash scripts/install.sh build
	@$(CONFIGURE) -B "$(BUILD)/cuda" -DTOKSPUR_CUDA=ON -DCMAKE_CUDA_FLAGS=-Ofc=max \
	  -DCMAKE_CUDA_ARCHITECTURES=90-real >/dev/null
	@cmake --build "$(BUILD)/cuda" --target $(CUDA_OBJECTS)/kernels.cu.o $(CUDA_OBJECTS)/cuda_device.cpp.o

KERNELS = *
apple-fit: test-tools
	@$(CONFIGURE) -DTOKSPUR_TESTS=ON >/dev/null
	@cmake --build "$(BUILD)" --target apple_trace || \
	  { echo "The traces need the fake Metal: x86-64 Linux, clang-19 and METAL_CPP."; exit 1; }
	"$(VENV)/bin/python" -m scripts.apple_fit --kernels '$(KERNELS)' --passes "$(BUILD)/apple_trace"

fuzz:
	@bash scripts/install.sh build fuzz
	@CXX=clang++-19 $(CONFIGURE) -B "$(BUILD)/fuzz" -DMETAL_CPP= -DTOKSPUR_CUDA=OFF \
	  -DTOKSPUR_TESTS=ON -DTOKSPUR_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
	@cmake --build "$(BUILD)/fuzz" --target fuzzer
	python3 scripts/fuzz.py "$(BUILD)/fuzz/fuzzer" $(ARGS)

tsan: all test-tools
	@$(CONFIGURE) -B "$(BUILD)/tsan" -DTOKSPUR_CUDA=OFF -DTOKSPUR_SANITIZE=thread >/dev/null
	@cmake --build "$(BUILD)/tsan" --target tokspur
	"$(VENV)/bin/python" -m bench.soak "$(BUILD)/tsan/tokspur" --cold "$(BUILD)/tokspur" \
	  --requests 600 --rounds 6 --max-memory 8G --patience 300 --shadowed $(ARGS)

clean:
	rm -rf "$(BUILD)"
