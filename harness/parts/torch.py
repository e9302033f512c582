"""What the parts of the `torch` extra share: finding their libraries, a device, and pretrained weights."""

import importlib.util
from pathlib import Path
from typing import ClassVar

from harness.core.errors import NotApplicable, UserError
from harness.core.target import Task
from harness.parts.part import Part


class OnTorch(Part):
    """A part that needs the `torch` extra.

    Args:
        gpu: Whether to fit on a GPU. If there is none it stops, and never falls back to the CPU. Predicting new rows
            needs no GPU.
    """

    gpu: bool = False

    def check(self, task: Task) -> None:
        super().check(task)
        for library in self.libraries:
            if importlib.util.find_spec(library.replace("-", "_")) is None:
                raise NotApplicable(
                    f'{self.label} needs {library}, an extra. In the harness checkout, run: pip install ".[torch]"'
                )

    def _device(self, threads: int) -> str:
        """Torch's name for where to fit. Torch is also held to the fit's share of the cores."""
        import torch

        torch.set_num_threads(threads)
        if self.gpu and not torch.cuda.is_available():
            raise UserError("gpu=True, but torch finds no GPU. Install its CUDA build, or leave gpu out.")
        return "cuda" if self.gpu else "cpu"


class Pretrained(OnTorch):
    """A part with pretrained weights. They stay where they are: no fit, run or export holds a copy.

    Args:
        weights: A repository on the Hugging Face hub, or a folder. Give a folder by its full path.
        download: Whether the weights may be downloaded, once, if they aren't on this machine.
    """

    WEIGHTS_FILE: ClassVar[str]  # one that the weights must have

    weights: str
    download: bool = False

    def _file_name(self, task: Task) -> str:
        return self.WEIGHTS_FILE

    def _at_hand(self, name: str) -> Path | None:
        """The file in the folder, or in the hub's cache. It asks no server."""
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        folder = Path(self.weights).expanduser()
        if folder.is_dir():
            return folder / name if (folder / name).is_file() else None
        try:
            found = try_to_load_from_cache(self.weights, name)
        except HFValidationError:
            raise UserError(
                f"{self.label}'s weights, {self.weights!r}, are neither a folder nor a repository."
            ) from None
        return Path(found) if isinstance(found, str) else None

    def _require_weights(self, name: str) -> None:
        if self._at_hand(name):
            return
        if Path(self.weights).expanduser().is_dir():
            raise UserError(f"The folder {self.weights!r} has no {name}, which {self.label} needs.")
        if not self.download:
            raise NotApplicable(
                f"{self.label}'s weights, {self.weights}, aren't on this machine. Add download=True to fetch them, or "
                "give a folder as weights."
            )

    def check(self, task: Task) -> None:
        super().check(task)
        self._require_weights(self._file_name(task))
