import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow

from training.batch.writing import format_of


def test_json_lines_are_valid_json_whatever_a_cell_holds():
    cells = [2**70, "é\ud800", float("nan"), {"a": [float("inf")]}, datetime(2020, 1, 2, tzinfo=UTC), Decimal("1.50")]
    with format_of(Path("out.jsonl"))(file := io.BytesIO(), pyarrow.schema([("id", pyarrow.string())])) as write:
        write([cells])
    found = [json.loads(line)["id"] for line in file.getvalue().decode().splitlines()]
    assert found == [2**70, "é\ud800", None, {"a": [None]}, "2020-01-02T00:00:00+00:00", "1.50"]
