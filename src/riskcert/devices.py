"""Keep torch's default device, which a user may have set, out of code that computes on the CPU.

Code that also runs a user's module on its own device, as a loop's step does, names each device instead.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """Make the CPU the default device, in a block or a decorated function. This never loads torch."""
    torch = sys.modules.get("torch")
    # In torch 2.9, get_default_device fails once the default has been set back to None.
    is_set = torch is not None and not torch.empty(0).is_cpu
    with torch.device("cpu") if torch and is_set else nullcontext():  # the context slows every operation
        yield
