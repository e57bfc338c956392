# scripts/create-venv selects the interpreter; `make PYTHON=...` overrides it.
PYTHON_3_10 ?= python3.10
VENV ?= .venv
JETPACK_VENV = build/jetpack/clone/.venv
PHOTOS ?= ../shared/data/button-beds
M18K ?= ../shared/data/m18k

.PHONY: demo test test-browser test-gpu test-gstreamer test-kernel test-plant test-jetpack test-train test-tensorrt-builder lint reference wheel model

demo: $(VENV)/runtime-installed
	$(VENV)/bin/edge simulate

test: $(VENV)/dev-installed
	$(VENV)/bin/pytest

# The panel in real Chromium: Debian's chromium and chromium-driver.
test-browser: $(VENV)/dev-installed
	EDGE_BROWSER_TESTS=1 $(VENV)/bin/pytest tests/browser

# On the real GPU if there is one. Otherwise on an emulator, which needs g++ and the CUDA toolkit.
test-gpu: $(VENV)/dev-installed
	$(VENV)/bin/python tests/gpu/run.py

# With the system's Python and its GStreamer bindings from apt, as on a Raspberry Pi.
test-gstreamer: .venv-system/installed
	EDGE_GSTREAMER_TESTS=1 .venv-system/bin/pytest tests/sources/test_gstreamer_camera.py \
		tests/sources/test_rtsp_camera.py tests/sources/test_gige_camera.py

# Against a real broker and a real Prometheus, which the tests start: Debian's mosquitto and prometheus.
test-plant: $(VENV)/dev-installed
	EDGE_PLANT_TESTS=1 $(VENV)/bin/pytest tests/plant

# Cameras, GPIO and PWM on a real Linux kernel under QEMU.
test-kernel: $(VENV)/dev-installed
	$(VENV)/bin/python tests/kernel/run.py

# The documented JetPack 6 installation, then the core tests on its stack: Python 3.10, NumPy 1.x and OpenCV 4.8.
test-jetpack: $(JETPACK_VENV)/installed
	$(JETPACK_VENV)/bin/pytest $(JETPACK_TESTS)
	$(JETPACK_VENV)/bin/pytest --noconftest -o addopts= tests/gpu/test_bindings.py # TensorRT 8.6 has no wheel for 3.14

# Training, the papers' networks, and agreement with Ultralytics' own predictions.
test-train: .venv-train/installed
	.venv-train/bin/pytest tests/tools/training/test_training.py tests/tools/training/test_bundled_model_training.py \
		tests/inference/test_versus_ultralytics.py tests/tools/teaching/test_real_backbone.py
	.venv-train/bin/pytest tests/tools/cli/test_overwrite.py -k study

# The graphs of `edge build`, through NVIDIA's parser and builder, which need no GPU.
test-tensorrt-builder: .venv-train/installed build/tensorrt-rtx/installed
	EDGE_TENSORRT_BUILDER_TESTS=1 PYTHONPATH=$(CURDIR)/build/tensorrt-rtx .venv-train/bin/pytest tests/tensorrt_builder

lint: $(VENV)/dev-installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy edge tools
	$(VENV)/bin/lint-imports

# Regenerates the tables of docs/config.md and docs/commands.md.
reference: $(VENV)/dev-installed
	$(VENV)/bin/python scripts/generate_reference.py

# From a source archive, so that nothing left in build/ can get in.
wheel: $(VENV)/dev-installed
	$(VENV)/bin/python -m build

# Ultralytics brings torch and a second OpenCV, so it gets an environment of its own.
model: .venv-train/installed
	.venv-train/bin/python -m edge.tools.training.bundled_model.rebuild $(PHOTOS) $(M18K) build/model engines/mushroom.onnx $(MODEL_FLAGS)

$(VENV)/runtime-installed: pyproject.toml .python-version
	@scripts/create-venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/dev-installed: $(VENV)/runtime-installed
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@

$(JETPACK_VENV)/installed: pyproject.toml docs/jetson.md tests/jetpack/install.py
	$(PYTHON_3_10) tests/jetpack/install.py build/jetpack
	$(JETPACK_VENV)/bin/pip uninstall --quiet --yes pycuda edge-grader
	rm -rf $(JETPACK_VENV)/lib/python3.10/site-packages/edge # Numba's cache there would hide the editable install
	$(JETPACK_VENV)/bin/pip install --quiet --editable '.[plant,teach]' hypothesis pytest 'numpy<2' 'opencv-python-headless<4.9'
	touch $@

.venv-system/installed: pyproject.toml
	/usr/bin/python3 -m venv --system-site-packages .venv-system
	.venv-system/bin/pip install --quiet --no-compile --editable '.[pi]' hypothesis pytest
	touch $@

.venv-train/installed: pyproject.toml
	@scripts/create-venv .venv-train
	.venv-train/bin/pip install --quiet --no-compile --editable '.[teach,train]' hypothesis pytest timm
	touch $@

# TensorRT for RTX is proprietary, so it is fetched and never shipped.
build/tensorrt-rtx/installed: | .venv-train/installed
	.venv-train/bin/pip install --quiet --no-deps --upgrade --target $(@D) tensorrt-rtx-cu13-bindings==1.7.1.116 tensorrt-rtx-cu13-libs==1.7.1.116
	touch $@
