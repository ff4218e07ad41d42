"""The worker on Modal: `modal run -m trec_rag.distributed.modal_app --plan PLAN --shards N`.

Keys come from the Modal secret `trec-rag`, and bundles go to the Volume `trec-rag`.
"""

import os
from importlib.metadata import requires
from pathlib import Path

from trec_rag.core.errors import TrecRagError, needs_extra
from trec_rag.distributed.cloud.payload import ROOT, code_files

with needs_extra("modal"):
    import modal

_MOUNT = "/volume"
_HOURS = 4


def _image() -> "modal.Image":
    image = modal.Image.debian_slim(python_version="3.12")
    if not modal.is_local():
        return image
    needed = [line.partition(";") for line in requires("trec-rag") or []]
    libraries = [name for name, _, marker in needed if not marker or "'torch'" in marker]
    code = {path.relative_to(ROOT) for path in code_files()}
    return image.uv_pip_install(*libraries).add_local_dir(
        ROOT,
        "/root/trec_rag",
        ignore=lambda path: (ROOT / path).relative_to(ROOT) not in code,
    )


app = modal.App("trec-rag", include_source=False)

volume = modal.Volume.from_name("trec-rag", create_if_missing=True)


@app.function(  # type: ignore[untyped-decorator]
    image=_image(),
    gpu=os.environ.get("TREC_RAG_MODAL_GPU") or None,
    volumes={_MOUNT: volume},
    secrets=[modal.Secret.from_name("trec-rag")],
    timeout=_HOURS * 3600,
)
def work_shard(plan_json: str, number: int, shards: int, mount: str = _MOUNT) -> str:
    """Run one shard, and return the worker's receipt as JSON."""
    from trec_rag.core.config.loading import load_config
    from trec_rag.core.storage.files import temporary_folder
    from trec_rag.distributed.plan import parse_plan
    from trec_rag.distributed.worker import Assignment, work

    plan = parse_plan(plan_json, "The plan")
    home = Path(mount, load_config(plan.config).experiment.id)
    with temporary_folder() as scratch:
        assignment = Assignment(
            shard=(number, shards),
            to=str(home / "bundles"),
            work_dir=scratch,
            inputs=home / "inputs",
        )
        receipt = work(plan, assignment)
    if not modal.is_local():
        volume.commit()
    return receipt.model_dump_json()


@app.local_entrypoint()  # type: ignore[untyped-decorator]
def main(plan: str, shards: int = 1) -> None:
    from trec_rag.distributed.plan import read_plan
    from trec_rag.distributed.worker import WorkerReceipt

    frozen = read_plan(Path(plan))
    frozen.check_code()
    shards = min(shards, len(frozen.to_do))
    calls = [(frozen.model_dump_json(), number, shards) for number in range(1, shards + 1)]
    finished = True
    # One shard's failure must not end the others.
    for receipt in work_shard.starmap(calls, return_exceptions=True):
        print(receipt)
        if not (isinstance(receipt, str) and WorkerReceipt.model_validate_json(receipt).finished):
            finished = False
    if not finished:
        raise TrecRagError("Some topics are unfinished. Run this again to go on.")
