"""Seeded streams of PyTorch's random numbers."""

import threading

import torch

from fsod_aug.data.dataset import seeded

_TURN = threading.RLock()


class Draws:
    """Inside `with`, PyTorch draws from this stream, which goes on where its last block ended.

    Detectron2's samplers use the global generator, so threads take turns with it. The caller's random state
    stays as it was.
    """

    def __init__(self, seed: int, *purpose: str | int) -> None:
        value = int(seeded(seed, *purpose).integers(2**62))
        self.generators = [torch.default_generator]
        if torch.cuda.is_initialized():
            self.generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        self.states = [torch.Generator(g.device).manual_seed(value).get_state() for g in self.generators]

    def _swap(self) -> None:
        held = [generator.get_state() for generator in self.generators]
        for generator, state in zip(self.generators, self.states, strict=True):
            generator.set_state(state)
        self.states = held

    def __enter__(self) -> None:
        _TURN.acquire()
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()
        _TURN.release()
