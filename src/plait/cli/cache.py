"""`plait cache`."""

from dataclasses import asdict

from plait.api.names import plain
from plait.cli.terminal import UsageError, print_json, print_rows
from plait.diagnostics.text import byte_size
from plait.kernelbuild.store import Store, default_store


def _store() -> Store:
    try:
        return default_store()
    except ValueError as error:  # a bad environment variable
        raise UsageError(str(error)) from None


def show_cache(as_json: bool) -> None:
    info = _store().info()
    if as_json:
        usage = {kind.value: asdict(used) for kind, used in info.usage.items()}
        print_json({**asdict(info), "folder": str(info.folder), "usage": usage})
        return
    print(f"{plain(str(info.folder))} (at most {byte_size(info.limit)})")
    if info.problem:
        print(f"It is not used, because {plain(info.problem)}.")
    rows = [(kind.value, str(u.entries), byte_size(u.bytes)) for kind, u in info.usage.items()]
    print_rows([("", "Entries", "Size"), *rows])


def clear_cache(as_json: bool) -> None:
    removed = _store().clear()
    if as_json:
        print_json({"removed": asdict(removed)})
    else:
        noun = "entry" if removed.entries == 1 else "entries"
        print(f"Removed {removed.entries} {noun} ({byte_size(removed.bytes)})")
