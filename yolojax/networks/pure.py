"""An NNX module as pure functions over named arrays, which `jax.jit` dispatches far faster than modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, Real

from yolojax.networks.layers import ConvBlock

SMALL_NETWORK = 10_000_000


class Weights(NamedTuple):
    """Arrays by dotted name, such as `backbone.stem.conv.kernel`."""

    params: dict[str, Array]
    batch_stats: dict[str, Array]  # What BatchNorm tracks.

    @property
    def by_name(self) -> dict[str, Array]:
        return self.params | self.batch_stats

    def replaced(self, arrays: Mapping[str, Any]) -> Weights:
        return Weights(*({name: arrays.get(name, own) for name, own in group.items()} for group in self))

    def split(self, submodules: Sequence[str]) -> tuple[Weights, Weights]:
        """Returns the arrays outside `submodules`, which are dotted paths, and those inside them."""
        prefixes = tuple(f"{path}." for path in submodules)
        outside, inside = (
            Weights(
                *({name: group[name] for name in group if name.startswith(prefixes) == is_inside} for group in self)
            )
            for is_inside in (False, True)
        )
        return outside, inside

    def merge(self, other: Weights) -> Weights:
        return Weights(self.params | other.params, self.batch_stats | other.batch_stats)


class PureNetwork:
    """Wraps `construct`, which builds a module. `examples` give the shapes of its arguments.

    The `frozen` parts, by dotted name, keep their BatchNorm statistics in training too.
    """

    def __init__(self, construct: Callable[..., nnx.Module], *examples: Any, frozen: tuple[str, ...] = ()) -> None:
        self.frozen = frozen
        module = nnx.eval_shape(construct, *examples)
        module.train()
        for path, part in nnx.iter_modules(module):
            if ".".join(map(str, path)) in frozen:
                part.eval()
        blocks = ((path, part) for path, part in nnx.iter_modules(module) if isinstance(part, ConvBlock))
        self.activations = {".".join(map(str, path)): block.activation for path, block in blocks}
        pieces: Any = nnx.split(module, nnx.RngState, ...)
        self._training_graph, self._streams, state = pieces
        module.eval()
        self._inference_graph = nnx.graphdef(module)
        self._structure = jax.tree.structure(state)
        self._names = list(_named(state))
        self.shapes = _weights(module)
        # It runs once, so for a small network compiling it quickly matters more than running it quickly.
        small = sum(array.size for array in self.shapes.params.values()) < SMALL_NETWORK
        self.initialize: Callable[..., Weights] = jax.jit(
            lambda *arguments: _weights(construct(*arguments)),
            compiler_options={"xla_backend_optimization_level": 0} if small else None,
        )

    def apply(
        self,
        weights: Weights,
        images: Real[Array, "batch height width 3"],
        *,
        training: bool,
        key: PRNGKeyArray | None = None,
        method: str = "__call__",
        **options: Any,
    ) -> tuple[Any, dict[str, Array]]:
        """What the module's `method` gives, and `batch_stats` after this batch.

        Dropout draws from `key` alone. So no random state is stored, and a resumed run draws what it would have.
        """
        arrays = weights.by_name
        state = jax.tree.unflatten(self._structure, [arrays[name] for name in self._names])
        graph = self._training_graph if training else self._inference_graph
        module: Any = nnx.merge(graph, self._seeded_streams(key), state)
        return getattr(module, method)(images, **options), _weights(module).batch_stats

    def _seeded_streams(self, key: PRNGKeyArray | None) -> nnx.State:
        def seeded(index: int, like: Any) -> Array:
            if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
                return jax.random.split(
                    jax.random.fold_in(jax.random.key(0) if key is None else key, index), like.shape
                )
            return jnp.zeros(like.shape, like.dtype)  # A stream's counter.

        leaves, structure = jax.tree.flatten(self._streams)
        return jax.tree.unflatten(structure, [seeded(index, leaf) for index, leaf in enumerate(leaves)])


def _weights(module: nnx.Module) -> Weights:
    params, _, batch_stats = nnx.state(module, nnx.Param, nnx.RngState, ...)
    return Weights(_named(params), _named(batch_stats))


def _named(state: nnx.State) -> dict[str, Array]:
    return {".".join(map(str, path)): variable.get_value() for path, variable in nnx.to_flat_state(state)}
