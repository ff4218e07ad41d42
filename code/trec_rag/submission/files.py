"""The track's retrieval files: a TREC run for each ordering, and an archive of the documents."""

import json
import zipfile
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from trec_rag.core.formats.runs import run_lines
from trec_rag.core.protocols import Corpus
from trec_rag.core.records.evidence import EvidenceBundle
from trec_rag.experiment.folder import ARCHIVE_FILE, RUN_FILE

_DOCUMENTS_AT_ONCE = 200


def write_retrieval_files(
    folder: Path, bundles: Iterable[EvidenceBundle], run_ids: Mapping[str, str], corpus: Corpus
) -> None:
    lines: dict[str, list[str]] = {name: [] for name in run_ids}
    bodies: dict[str, str] = {}
    for bundle in bundles:
        for name, run_id in run_ids.items():
            ids = bundle.orderings[name]
            bodies |= {id: bundle.bodies[id] for id in ids}
            lines[name] += run_lines(bundle.topic.id, ids, run_id)
    for number, name in enumerate(run_ids):
        path = (folder / "orderings" / name if number else folder) / RUN_FILE
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("".join(lines[name]).encode())
    _write_archive(folder / ARCHIVE_FILE, bodies, corpus)


def _write_archive(path: Path, bodies: Mapping[str, str], corpus: Corpus) -> None:
    # With a fixed timestamp and operating system, the same documents give the same bytes.
    member = zipfile.ZipInfo(path.stem)
    member.compress_type, member.create_system = zipfile.ZIP_DEFLATED, 3
    member.external_attr = 0o644 << 16
    waiting = iter(sorted(bodies.items()))
    with zipfile.ZipFile(path, "w") as archive, archive.open(member, "w", force_zip64=True) as file:
        while some := dict(islice(waiting, _DOCUMENTS_AT_ONCE)):
            for id, document in corpus.documents(some).items():
                row = {"docid": id, "title": document.title, "text": document.text}
                file.write(json.dumps(row).encode() + b"\n")
