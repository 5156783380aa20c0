"""Where a run's store is, so that ``update`` and ``forget`` need not be told."""

from contextlib import suppress
from pathlib import Path

# Both lie beside the run, since a new run replaces the folder.
OWN, NOTED = ".store.sqlite", ".stores.txt"


def own_store(run: Path) -> Path:
    return _beside(run, OWN)


def stores_of(run: Path) -> list[str]:
    """Those that the run was served with and that may still exist, the latest last."""
    return [address for address in _noted(run) if "://" in address or Path(address).is_file()]


def latest_store(*runs: Path) -> str | None:
    """That of the first of these runs that has any."""
    return next((address for run in runs for address in stores_of(run)[-1:]), None)


def note_store(run: Path, address: str) -> None:
    """``address`` must hold no password. On a read-only disk nothing is noted."""
    earlier = _noted(run)
    if earlier[-1] != address:
        lines = [*(other for other in earlier if other != address), address]
        with suppress(OSError):
            _beside(run, NOTED).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _beside(run: Path, suffix: str) -> Path:
    """Beside a link, and not beside the run that it points at today."""
    folder = run.parent.resolve() / run.name if run.is_symlink() else run.resolve()
    return Path(f"{folder}{suffix}")


def _noted(run: Path) -> list[str]:
    note = _beside(run, NOTED)
    lines = note.read_text(encoding="utf-8").splitlines() if note.is_file() else []
    return [*filter(None, lines)] or [str(own_store(run))]
