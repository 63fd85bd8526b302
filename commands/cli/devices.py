"""`clspool devices`: lists the usable devices."""

import json

from clspool.commands.cli.options import AsJson
from clspool.errors import DeviceError

_FIELDS = ("id", "name", "kind", "driver", "compute_units", "memory")


def devices(as_json: AsJson = False) -> None:
    """List the usable devices."""
    from rich.console import Console
    from rich.table import Table

    from clspool.workers.devices import discovery

    found = discovery.usable_devices()
    if not found:
        raise DeviceError(discovery.diagnosis())
    if as_json:
        print(json.dumps([{field: getattr(device, field) for field in _FIELDS} for device in found], indent=2))
        return
    table = Table("id", "name", "units", "memory", "driver", box=None, pad_edge=False)
    for device in found:
        memory = f"{device.memory / 2**30:.1f} GiB"
        table.add_row(device.id, device.name, str(device.compute_units), memory, device.driver)
    Console(markup=False, highlight=False).print(table)
