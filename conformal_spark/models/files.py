"""Where models come from. These are local; `spark/model_files.py` reaches what Spark does."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from conformal_spark.errors import ConformalError
from conformal_spark.models.base import Model
from conformal_spark.settings.roles import ModelRef

MAX_MODEL_BYTES = 2**30


class ModelFiles:
    def fetched(self, path: str) -> AbstractContextManager[Path | None]:
        """The file or folder on this machine, for a while. None if it does not exist."""
        local = Path(path).expanduser()
        return nullcontext(local if local.exists() else None)

    def spark_model(self, reference: ModelRef, sha256: str, folder: Path) -> Model:
        """The Spark ML model of which `folder` is a copy."""
        raise ConformalError(
            f"{reference.model} is a Spark ML model, which only Spark can run. Score with the "
            "job, or calibrate on a column that holds its predictions."
        )


def contents(folder: Path) -> dict[str, Path]:
    """Its files by relative name, without what file systems and Python leave there."""
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*"))}
    return {
        name: file
        for name, file in files.items()
        if file.is_file() and not file.name.endswith((".crc", ".pyc", "_SUCCESS", ".DS_Store"))
    }


def digest_of(files: Mapping[str, Path]) -> str:
    """A single file's own SHA-256; for several, one over their names and SHA-256s."""
    each = {}
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            each[name] = hashlib.file_digest(file, "sha256").hexdigest()
    if len(each) == 1:
        return each.popitem()[1]
    return hashlib.sha256(repr(each).encode()).hexdigest()
