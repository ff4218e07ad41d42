"""Rendering dstack's tasks for a plan, and launching them."""

import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.files import make_own_folder, move_into_place, scratch_folder
from trec_rag.distributed.bundles.store import BundleStore, check_address
from trec_rag.distributed.cloud import payload
from trec_rag.distributed.plan import RunPlan, initialize
from trec_rag.workflows.experiment import Options

_TASKS = Path(__file__).with_name("tasks")
_FILE_SYSTEMS = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}


@dataclass(frozen=True)
class Rental:
    shards: int
    # Where the bundles go.
    to: str | None
    # The price and time limits for each host.
    usd_per_hour: float
    hours: float
    # A GPU spec in dstack's syntax, or 'none'.
    gpu: str
    ray: bool = False
    secrets: tuple[str, ...] = ()


class Rendered(Record):
    plan: Path
    tasks: tuple[Path, ...]
    hosts: int
    secrets: tuple[str, ...]
    hosts_usd: float
    chat_usd: float
    worst_case_usd: float
    notes: tuple[str, ...]


def render(command: str, config: Config, options: Options, rental: Rental) -> Rendered:
    _check(config, rental)
    code, inputs = payload.code_files(), payload.corpus_files(config)
    plan, plan_path = initialize(command, config, options, on_gpu=rental.gpu != "none")
    if not plan.to_do:
        raise InputError("Every topic is done already, so there is nothing to rent a host for.")
    hosts, secrets = min(rental.shards, len(plan.to_do)), _secrets(config, rental)
    # int8 runs on a CPU, and a GPU would be paid for and idle.
    gpu = rental.gpu != "none" and plan.precision != "int8" and config.passage.device != "cpu"
    folder, names = config.output_dir / "dstack", []
    with scratch_folder(config.output_dir) as scratch:
        make_own_folder(staged := scratch / "dstack")
        package = payload.write_payload(staged / "payload", plan_path, code, inputs)
        # dstack applies the ignore files of all parent folders, and this file overrides them.
        (staged / "payload" / ".dstackignore").write_text("!*\n")
        for number in range(1, 2 if rental.ray else hosts + 1):
            task = _task(plan, rental, package, gpu, secrets, number, hosts)
            names.append("ray.dstack.yml" if rental.ray else f"shard-{number}.dstack.yml")
            (staged / names[-1]).write_text(yaml.safe_dump(task, sort_keys=False, width=1000))
        if folder.exists():
            folder.replace(scratch / "earlier")
        move_into_place(staged, folder)
    notes = []
    if rental.gpu != "none" and not gpu:
        notes.append("The scorer runs on a CPU, so no GPU is asked for.")
    if not rental.to:
        notes.append("Give --to URL before launching: the tasks have nowhere to send bundles yet.")
    hosts_usd = hosts * rental.usd_per_hour * rental.hours
    chat_usd = (config.execution.max_cost_usd or 0) if config.chat_models else 0
    return Rendered(
        plan=plan_path,
        tasks=tuple(folder / name for name in names),
        hosts=hosts,
        secrets=(*secrets, "RAY_AUTH_TOKEN") if rental.ray else tuple(secrets),
        hosts_usd=hosts_usd,
        chat_usd=chat_usd,
        worst_case_usd=hosts_usd + chat_usd,
        notes=tuple(notes),
    )


def launch(rendered: Rendered, url: str) -> None:
    if not (
        program := shutil.which("dstack")
        or shutil.which("dstack", path=Path(sys.executable).parent)
    ):
        raise InputError("This needs dstack's command line. Run: pip install dstack")
    BundleStore(url).check_writable()
    for number, task in enumerate(rendered.tasks):
        command = [program, "apply", "--file", task.name, "--yes", "--detach", "--no-repo"]
        # dstack prints only progress, so its output goes to stderr.
        if subprocess.run(command, cwd=task.parent, stdout=2).returncode:
            raise TrecRagError(
                f"dstack did not launch {task}. The {number} before it run on: see `dstack ps`."
            )


def _check(config: Config, rental: Rental) -> None:
    if not all(
        math.isfinite(each) and each >= 0.01 for each in (rental.usd_per_hour, rental.hours)
    ):
        raise InputError("--max-price and --max-hours must each be at least 0.01.")
    if config.chat_models and config.execution.max_cost_usd is None:
        raise InputError(
            "With chat models, the worst case needs a cap. Set execution.max_cost_usd."
        )
    if Path(config.passage.model).expanduser().is_dir():
        raise InputError("passage.model is a folder, and weights do not travel. Name a Hub model.")
    if not re.fullmatch(r"[\w.,:-]+", rental.gpu):
        raise InputError("Write --gpu as dstack does, such as 24GB.. or L4,A10, or else none.")
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in rental.secrets):
        raise InputError("--secret takes the name of a variable, and never its value.")
    if rental.to:
        check_address(rental.to)
        if not re.fullmatch(r"(?!file|local|memory)\w+://[^\s$]+", rental.to):
            raise InputError("--to must outlast the hosts, as hf://buckets/OWNER/NAME/RUN does.")


def _secrets(config: Config, rental: Rental) -> list[str]:
    names = [*rental.secrets, *(chat.key_name for chat in config.chat_models.values())]
    if config.retrieval.index:
        names.append("INDEX_URL")
        if os.environ.get("PYSERINI_API_TOKEN"):
            names.append("PYSERINI_API_TOKEN")
    if rental.to and rental.to.startswith("hf:"):
        names.append("HF_TOKEN")
    return sorted({name for name in names if name})


def _task(
    plan: RunPlan,
    rental: Rental,
    package: Path,
    gpu: bool,
    secrets: list[str],
    number: int,
    hosts: int,
) -> dict[str, Any]:
    template = _TASKS / ("ray.dstack.yml" if rental.ray else "workers.dstack.yml")
    task: dict[str, Any] = yaml.safe_load(template.read_bytes())
    needed = {"torch": gpu or not (plan.model and plan.model.convertible), "ray": rental.ray}
    extras = ",".join(extra for extra, is_needed in needed.items() if is_needed)
    values = {
        "PACKAGE": f"./{package.name}[{extras}]" if extras else f"./{package.name}",
        "BUNDLES": rental.to,
        "SHARD": f"{number}/{hosts}",
    }
    task["env"] = [f"{name}={values[name]}" if values.get(name) else name for name in task["env"]]
    task["env"] += [f"{name}=${{{{ secrets.{name} }}}}" for name in secrets]
    if driver := _FILE_SYSTEMS.get((rental.to or "").partition(":")[0]):
        task["commands"][0] += f" {driver}"
    task["name"] += f"-{plan.sha256[:8]}" if rental.ray else f"-{plan.sha256[:8]}-{number}"
    task["resources"]["gpu"] = rental.gpu if gpu else 0
    limits = {"max_price": rental.usd_per_hour, "max_duration": int(rental.hours * 3600)}
    return task | limits | ({"nodes": hosts} if rental.ray else {})
