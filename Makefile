UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: demo test lint docs dev check-wheels check-arm bench bench-speed bench-quality

demo: $(UV)
	$(UV) sync --quiet --no-dev --inexact
	.venv/bin/trec-rag demo

test: dev
	.venv/bin/pytest

lint: dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: dev
	.venv/bin/python code/tools/write_docs.py

PLATFORMS = x86_64-manylinux_2_28 aarch64-manylinux_2_35 aarch64-apple-darwin x86_64-pc-windows-msvc

# A plain install must need no compiler.
check-wheels: $(UV)
	for platform in $(PLATFORMS); do for python in 3.11 3.14; do \
		$(UV) pip compile --quiet --only-binary :all: --python-platform $$platform \
			--python-version $$python pyproject.toml >/dev/null || exit; \
	done; done

check-arm: $(UV)
	$(UV) sync --quiet --no-dev --inexact
	.venv/bin/python code/tools/check_arm.py --uv $(UV)

DATA_FOLDER = $(or $(DATA),$(error Name the folder of collections: make bench DATA=DIR))

bench: bench-speed bench-quality

bench-quality: dev
	.venv/bin/python code/benchmarks/quality --data "$(DATA_FOLDER)" $(ARGS)

# The ONNX and OpenVINO backends of sentence-transformers need older libraries than ours.
bench-speed: dev
	$(UV) sync --quiet --inexact --group bench
	$(UV) venv --quiet --allow-existing .venv-peers
	$(UV) pip install --quiet --python .venv-peers 'sentence-transformers[onnx,openvino]' 'torch<2.10'
	.venv/bin/python code/benchmarks/speed --data "$(DATA_FOLDER)" --peers-python .venv-peers/bin/python $(ARGS)

dev: $(UV)
	$(UV) sync --quiet --inexact

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
