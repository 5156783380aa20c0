"""A study without some users. Its scores name nobody, so only their sample lists go."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from kgrec_dpao.storage import json_array, read_arrays, staged, write_arrays, write_json
from kgrec_dpao.storage.ownership import is_inside, remove_files
from kgrec_dpao.studies.study import STUDY_FORMAT

_BLANK = {"user": "(forgotten)", "had": [], "recommended": [], "hits": [], "history": 0}


def forget_in_study(folder: Path, users: Collection[str]) -> bool:
    """Blank their samples and remove the checkpoints. Say whether anything changed."""

    def blanked(entry: dict[str, Any]) -> dict[str, Any]:
        is_theirs = "recommended" in entry and entry.get("user") in users
        return entry | {key: _BLANK[key] for key in _BLANK.keys() & entry} if is_theirs else entry

    def rewrite(path: Path) -> bool:
        arrays = read_arrays(path) if path.suffix == ".npz" else None
        text = path.read_bytes() if arrays is None else arrays["json"].tobytes()
        content = json.loads(text, object_hook=blanked)
        if json.dumps(content) == json.dumps(json.loads(text)):
            return False
        with staged(path) as draft:
            if arrays is None:
                write_json(draft, content, indent=1)
            else:
                write_arrays(draft, arrays | {"json": json_array(content)})
        return True

    with STUDY_FORMAT.claiming(folder, force=True), STUDY_FORMAT.reading(folder):
        own = STUDY_FORMAT.own_names(folder)
        names = [name for name in own if is_inside(folder, name) and (folder / name).is_file()]
        results = [name for name in names if name == "results.json" or name.startswith("jobs/")]
        checkpoints = [name for name in names if name.endswith(".npz") and name not in results]
        remove_files(folder, checkpoints)
        return any([*(rewrite(folder / name) for name in results), *checkpoints])
