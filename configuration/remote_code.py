"""What lets a checkpoint work away from the package: a copy of its code, its upload, and an optional way back."""

import glob
import os
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import CommitInfo, HfApi

RELATIVE_IMPORT = re.compile(r"^(\s*from )\.(?:\.(\w+)\.)?(\w+)(?= import)", flags=re.MULTILINE)
ACCELERATION_INTERFACE = 1


def export_code(source_file: str | os.PathLike[str], folder: str | os.PathLike[str]) -> None:
    """Copy a module and all that it imports relatively into `folder`, side by side.

    transformers' remote loader follows neither sub-folders nor `..`, so imports from a sibling folder are rewritten
    as imports from this one. The source may itself be such a flat copy.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    pending = [Path(source_file)]
    copied = set()
    while pending:
        source = pending.pop()
        if source.name in copied:
            continue
        copied.add(source.name)
        code = source.read_text(encoding="utf-8")
        for _, package, module in RELATIVE_IMPORT.findall(code):
            parent = source.parent.parent / package if package else source.parent
            pending.append(parent / f"{module}.py")
        flat_code = RELATIVE_IMPORT.sub(r"\1.\3", code)
        Path(folder, source.name).write_text(flat_code, encoding="utf-8")


class SelfContained:
    """Makes every way of saving or pushing a transformers object carry its code.

    List it before the transformers base class, and set `source_file = __file__`.
    """

    source_file: str

    def write_companions(self, folder: str | os.PathLike[str]) -> None:
        export_code(self.source_file, folder)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_main_process", True):
            self.write_companions(save_directory)
        return super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]

    def _upload_modified_files(self, working_dir: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        # transformers uploads only what changed during its own save, and has just replaced the model card.
        self.write_companions(working_dir)
        return super()._upload_modified_files(working_dir, *args, **kwargs)  # type: ignore[misc]


def upload(
    folder: str | Path,
    files: Iterable[str],
    repo_id: str,
    private: bool | None,
    token: str | bool | None = None,
    **commit: Any,
) -> CommitInfo:
    """Upload exactly `files`, since the folder may also hold the user's own. `commit` is for `upload_folder`."""
    api = HfApi(token=token)
    repository = api.create_repo(repo_id, private=private or None, exist_ok=True)
    patterns = [glob.escape(name) for name in files]
    return api.upload_folder(repo_id=repository.repo_id, folder_path=folder, allow_patterns=patterns, **commit)


def installed_acceleration() -> ModuleType | None:
    """`leofusion.acceleration`, if it is installed, is not switched off, and has the interface that this code calls.

    It is imported by name, so that it is never copied into a checkpoint.
    """
    if os.environ.get("LEOFUSION_ACCELERATION") == "0":
        return None
    try:
        acceleration = import_module("leofusion.acceleration")
    except ImportError:
        return None
    return acceleration if acceleration.INTERFACE == ACCELERATION_INTERFACE else None
