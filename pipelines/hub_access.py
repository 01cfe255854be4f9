"""What an ensemble asks of the Hub, which is no more than is needed."""

import glob
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, cached_assets_path, is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME

from ..configuration.member_spec import MemberSpec
from .runtime import Runtime


def pin(spec: MemberSpec, runtime: Runtime) -> None:
    """Check that the member exists, and fix it to a Hub commit or an absolute path."""
    if spec.model is None:
        return
    if os.path.isdir(spec.model):
        if not any(os.path.isfile(os.path.join(spec.model, name)) for name in (CONFIG_NAME, ADAPTER_CONFIG_NAME)):
            raise ValueError(f"Unknown member {spec.name!r}: the folder has no {CONFIG_NAME} or {ADAPTER_CONFIG_NAME}.")
        spec.model = os.path.abspath(spec.model)
        return
    try:
        commit = HfApi(token=runtime.token).resolve_revision(
            spec.model, revision=spec.revision, local_files_only=runtime.local_files_only or is_offline_mode()
        )
    except Exception as error:
        raise ValueError(
            f"Unknown member {spec.name!r}: neither a folder nor a Hub model within reach ({type(error).__name__})."
        ) from error
    spec.revision = commit.resolved


def upload(
    folder: Any,
    files: Iterable[str],
    repo_id: str,
    private: bool | None,
    token: str | bool | None = None,
    **commit: Any,
) -> Any:
    """Exactly `files`, since the folder may also hold the user's own. `commit` is for `upload_folder`."""
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private or None, exist_ok=True).repo_id
    patterns = list(map(glob.escape, files))
    return api.upload_folder(repo_id=repo_id, folder_path=folder, allow_patterns=patterns, **commit)


@contextmanager
def source_of(spec: MemberSpec, runtime: Runtime) -> Iterator[dict[str, Any]]:
    """Arguments for `from_pretrained`. A commit that has loaded before loads again without a request.

    Left to itself, a processor makes a dozen, and without a network retries for minutes. The cache alone cannot say
    whether a missing file is not there or not yet downloaded, so a load that ends well notes the files it had.
    """
    if os.path.isabs(spec.model or "") and not os.path.isdir(spec.model or ""):
        raise OSError(f"its folder {spec.model} is gone; say where it is now with bind (--bind NAME,model=FOLDER).")
    source = {"revision": spec.revision, "token": runtime.token, "trust_remote_code": runtime.trust_remote_code}
    at_hand = runtime.local_files_only or os.path.isdir(spec.model or "") or _has_loaded(spec, runtime)
    offline = at_hand or _hub_is_out_of_reach(spec, runtime)
    yield source | {"local_files_only": offline}
    if not offline and (folder := _snapshot(spec, runtime)):
        with suppress(OSError):
            _note(folder).write_text(json.dumps([str(path.relative_to(folder)) for path in folder.rglob("*")]))


def _snapshot(spec: MemberSpec, runtime: Runtime) -> Path | None:
    """The cache's folder, if the member is pinned to a commit. Code of a member's own may lie in other repositories."""
    config = try_to_load_from_cache(spec.model or "", "config.json", revision=spec.revision)
    pinned = isinstance(config, str) and Path(config).parent.name == spec.revision
    return Path(str(config)).parent if pinned and not runtime.trust_remote_code else None


def _note(snapshot: Path) -> Path:
    return cached_assets_path("leofusion", "loaded", snapshot.parents[1].name) / f"{snapshot.name}.json"


def _has_loaded(spec: MemberSpec, runtime: Runtime) -> bool:
    with suppress(OSError, ValueError):
        if folder := _snapshot(spec, runtime):
            return all((folder / name).exists() for name in json.loads(_note(folder).read_text()))
    return False


def _hub_is_out_of_reach(spec: MemberSpec, runtime: Runtime) -> bool:
    try:
        HfApi(token=runtime.token).model_info(spec.model or "", revision=spec.revision, timeout=10)
    except HfHubHTTPError:  # it answered, and loading will say what
        return False
    except httpx.TransportError, OfflineModeIsEnabled:
        return True
    return False
