UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: demo test lint dev bench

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

# The ONNX and OpenVINO backends of sentence-transformers need older libraries than ours.
bench: dev
	$(if $(DATA),,$(error Name the folder of collections: make bench DATA=DIR))
	$(UV) sync --quiet --inexact --group bench
	$(UV) venv --quiet --allow-existing .venv-peers
	$(UV) pip install --quiet --python .venv-peers 'sentence-transformers[onnx,openvino]' 'torch<2.10'
	.venv/bin/python code/benchmarks/speed --data "$(DATA)" --peers-python .venv-peers/bin/python $(ARGS)

dev: $(UV)
	$(UV) sync --quiet --inexact

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
