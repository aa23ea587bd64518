"""Whether this process is a worker of torch's DataLoader. torch is never imported for it."""

import sys
from typing import Any


def torch_worker() -> Any:
    """torch's `WorkerInfo`, with `id`, `num_workers` and `seed`; None outside a worker."""
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None
