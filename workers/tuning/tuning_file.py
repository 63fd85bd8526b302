"""The tuning file: the tuner's choices for one device and driver. Without it, the defaults apply."""

import hashlib
import json
import logging
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path

from clspool.kernels.authoring.target import Choice
from clspool.workers.cache_folder import cache_folder
from clspool.workers.devices.device import Device

VERSION = 1

# A file that names any other size is damaged, so no file can make a launch invalid.
LOCAL_SIZES: dict[str, list[tuple[int, ...]]] = {
    "cpu": [(1,), (4,), (16,), (64,), (8, 8)],
    "gpu": [(64,), (128,), (256,), (32, 2), (32, 4), (32, 8), (16, 16)],
}

_log = logging.getLogger("clspool")


def local_sizes(device: Device) -> list[tuple[int, ...]]:
    sizes = LOCAL_SIZES["cpu" if device.kind == "cpu" else "gpu"]
    return [size for size in sizes if math.prod(size) <= device.opencl.max_work_group_size]


def tuning_path(device: Device) -> Path:
    identity = repr((device.name, device.driver, device.compute_units))
    return cache_folder() / "tuning" / f"{hashlib.blake2b(identity.encode(), digest_size=8).hexdigest()}.json"


def load_tuning(device: Device) -> dict[str, Choice]:
    path = tuning_path(device)
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != VERSION:
            raise ValueError(f"it has format version {stored['version']}")
        return {config_id: _choice(fields, device) for config_id, fields in stored["choices"].items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        _log.warning("ignoring %s (%s); `clspool tune` writes it again", path, error)
        return {}


def save_tuning(device: Device, choices: Mapping[str, Choice]) -> Path:
    stored = {
        "version": VERSION,
        "device": device.name,
        "driver": device.driver,
        "choices": {config_id: choice._asdict() for config_id, choice in sorted(choices.items())},
    }
    path = tuning_path(device)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(json.dumps(stored, indent=1), encoding="utf-8")
        draft.replace(path)
    return path


def _choice(fields: Mapping[str, object], device: Device) -> Choice:
    variant, size = fields["variant"], fields["local_size"]
    known = [each for each in local_sizes(device) if list(each) == size]
    if not isinstance(variant, str | None) or not (known or size is None):
        raise ValueError(f"{fields} is not a valid choice")
    return Choice(variant, known[0] if known else None)
