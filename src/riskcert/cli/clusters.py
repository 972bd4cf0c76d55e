"""Running independent jobs on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from riskcert.errors import InputError


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within this block joblib sends its jobs, and their data, to the scheduler at `address`."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise InputError('A cluster needs Dask. Run pip install "riskcert[cluster]".') from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address."
        ) from None
    with client, joblib.parallel_config(backend="dask"):
        yield
