UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: demo test lint dev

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

dev: $(UV)
	$(UV) sync --quiet --inexact

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv
