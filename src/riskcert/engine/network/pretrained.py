"""Find the frozen tensors that a run need not store, since a pretrained model's own files hold them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from riskcert.data.hashing import fingerprint
from riskcert.engine.network.provenance import cached_weights


def pretrained_tensors(module: nn.Module) -> list[str]:
    """Name the frozen state that equals, in every entry, a tensor of the files that it was loaded from."""
    state, found = module.state_dict(keep_vars=True), set()
    frozen = defaultdict(list)
    for tensor in {id(tensor): tensor for tensor in state.values()}.values():
        if not tensor.requires_grad and tensor.layout == torch.strided and tensor.numel():
            frozen[tensor.shape].append(tensor)
    for published in _published(module) if frozen else ():
        for tensor in frozen.get(published.shape, ()):
            # A constant may match by chance.
            if tensor.equal(published.to(tensor.dtype)) and tensor.min() != tensor.max():
                found.add(id(tensor))
    return [name for name, tensor in state.items() if id(tensor) in found]


def state_hashes(module: nn.Module, names: Iterable[str]) -> dict[str, str]:
    """Hash the named tensors of a module's state, if it has them. Tied ones are read once."""
    state = module.state_dict(keep_vars=True)
    named = {name: state[name] for name in names if name in state}
    # A copy, since reading a tensor's memory would end its sharing with the module's other copies.
    hashes = {
        key: fingerprint(t.detach().clone().numpy()) for key, t in {id(t): t for t in named.values()}.items()
    }
    return {name: hashes[id(tensor)] for name, tensor in named.items()}


def _published(module: nn.Module) -> Iterator[torch.Tensor]:
    """Read the tensors of each Hugging Face model in a module, from its folder or the hub's local cache."""
    for source in {str(vars(layer).get("name_or_path") or "") for layer in module.modules()} - {""}:
        for path in Path(source).glob("*.safetensors") if Path(source).is_dir() else cached_weights(source):
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as weights:
                yield from map(weights.get_tensor, weights.keys())
