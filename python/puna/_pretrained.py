"""Finds a model's files on the Hugging Face hub."""

from collections.abc import Sequence
from fnmatch import fnmatch
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from puna import _native
from puna._threads import check_caller

Folder = str | PathLike[str] | None


def download(repo: str, pattern: str | None, others: Sequence[str], local_dir: Folder, cache_dir: Folder) -> str:
    """The path of the one file that matches `pattern`, or with none, of the repository's usual model."""
    if not (others or local_dir):
        # puna's own download also brings a model's other shards.
        return _native.describe(repo, check_caller, pattern and only_match(repo, pattern, cache_dir), cache_dir)[0]
    if pattern is None:
        raise ValueError("additional_files and local_dir need a filename; give one")
    names = [only_match(repo, wanted, cache_dir) for wanted in (pattern, *others)]
    local, cache = (None if folder is None else fspath(folder) for folder in (local_dir, cache_dir))
    return str([_client().hf_hub_download(repo, name, local_dir=local, cache_dir=cache) for name in names][0])


def only_match(repo: str, pattern: str, cache_dir: Folder = None) -> str:
    """The name of the one file that matches. Without the hub, it is chosen among those in the cache."""
    if not set(pattern) & set("*?["):
        return pattern
    client = _client()
    try:
        files = client.list_repo_files(repo)
    except Exception:  # Its errors share no narrower base.
        files = _cached_files(repo, Path(cache_dir or client.constants.HF_HUB_CACHE))
        if not any(fnmatch(file, pattern) for file in files):
            raise
    matches = [file for file in files if fnmatch(file, pattern)]
    if len(matches) != 1:
        count = "Multiple files" if matches else "No file"
        raise ValueError(f"{count} found in {repo} for {pattern!r}; name one of {matches or files}")
    return str(matches[0])


def _cached_files(repo: str, cache: Path) -> list[str]:
    snapshots = (cache.expanduser() / f"models--{repo.replace('/', '--')}" / "snapshots").glob("*")
    paths = (path.relative_to(snapshot) for snapshot in snapshots for path in snapshot.rglob("*") if path.is_file())
    return sorted({path.as_posix() for path in paths})


def _client() -> Any:
    try:
        import huggingface_hub.constants
    except ImportError as error:
        raise ImportError("patterns, local_dir and additional_files need `pip install huggingface-hub`") from error
    return huggingface_hub
