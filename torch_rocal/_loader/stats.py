"""What a loader counts."""

import collections
import dataclasses


@dataclasses.dataclass
class Stats:
    batches: int = 0
    decoded_on_device: int = 0
    decoded_on_host: int = 0
    read_seconds: float = 0.0
    launch_seconds: float = 0.0
    host_wait_seconds: float = 0.0
    device_wait_seconds: float = 0.0
    host_reasons: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "host_reasons"}
