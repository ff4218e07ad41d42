"""The claims as a table for spreadsheets."""

import csv
import json
from pathlib import Path
from typing import Any

from trec_rag.claims.config import Settings
from trec_rag.claims.parquet import read_claims
from trec_rag.core import files, usage
from trec_rag.core.errors import InputError
from trec_rag.core.publish import check_output
from trec_rag.core.spreadsheets import Cell, inert

_COLUMNS = ("claim_id", "claim_text", "paper_id", "source_path", "source_locator")
# Excel's limit. It spills the rest of a longer cell into new rows, where it may be a formula.
_CELL_CHARACTERS = 32_767


def export_csv(settings: Settings, output: Path) -> int:
    """Gives the number of claims."""
    path, contract = settings.paths.claims, settings.parquet_contract
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output {output}: name a new file that ends in .csv.")
    check_output(output, "--output", ",".join(f'"{name}"' for name in _COLUMNS), [path])
    keys = {key: None for claim in read_claims(path, contract) for key in claim.metadata}
    others = [key for key in keys if key not in _COLUMNS[2:]]
    count = 0
    with files.scratch_folder(output.parent) as scratch:
        # Without a byte order mark, Excel takes UTF-8 for the system's own encoding.
        with (scratch / output.name).open("w", encoding="utf-8-sig", newline="") as file:
            # Quoted, a text stays in one cell where semicolons also part the columns.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            header = [*_COLUMNS, *(f"metadata.{k}" if k in _COLUMNS else k for k in others)]
            writer.writerow(map(_cell, header))
            for claim in read_claims(path, contract):
                own = [claim.external_id, *(getattr(claim, name) for name in _COLUMNS[1:])]
                writer.writerow(map(_cell, [*own, *map(claim.metadata.get, others)]))
                count += 1
        files.move_into_place(scratch / output.name, output)
    return count


def _cell(value: Any) -> Cell:
    nested = isinstance(value, list | dict)
    cell = inert(json.dumps(value, ensure_ascii=False) if nested else value)
    # Excel counts in UTF-16.
    if isinstance(cell, str) and len(units := cell.encode("utf-16-le")) > 2 * _CELL_CHARACTERS:
        usage.note(f"Cells were cut to {_CELL_CHARACTERS:,} characters, a spreadsheet's limit.")
        return units[: 2 * _CELL_CHARACTERS - 2].decode("utf-16-le", "ignore") + "…"
    return cell
