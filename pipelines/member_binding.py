"""From members as a caller names them to their slots. A caller's settings are read here, and nowhere else."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields, replace

from huggingface_hub import HfApi, is_offline_mode
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME

from ..configuration.configuration_v3fusion import PRICES, SELDOM_SET, WORDING, Json, MemberConfig
from .endpoint_client import Endpoint
from .member_fingerprints import object_fingerprint, weights_digest
from .member_loading import encoder_kind
from .member_slots import MemberSlot
from .members import Member, Runtime
from .spending import Ledger

# A Hub id, a folder or an address; a dict of the settings of `MemberConfig`, `Endpoint` and `PLACEMENT`; or an object.
type MemberSource = str | os.PathLike[str] | Json | Member
type Members = Sequence[MemberSource] | Mapping[str, MemberSource]

PLACEMENT = ("device", "dtype")
ENDPOINT_SETTINGS = [field.name for field in fields(Endpoint) if field.name != "url"]
# What ceases to hold when another model is bound.
TIED_TO_THE_MODEL = ("model", "revision", "answer_prefix", *(name for name in SELDOM_SET if name not in WORDING))


def make_slots(
    members: Members, runtime: Runtime, system: str | None = None, prompt: str | None = None, **defaults: object
) -> dict[str, MemberSlot]:
    """By name. `system`, `prompt` and `defaults` are settings for the members that do not state them."""
    if isinstance(members, str) or not len(members):
        raise ValueError(f"`members` is a list of at least one Hub id, folder or member object, not {members!r}.")
    named = members.items() if isinstance(members, Mapping) else [(None, member) for member in members]
    slots: dict[str, MemberSlot] = {}
    for name, member in named:
        settings = _settings_of(member)
        if settings is None:
            slot = _object_slot(member, name, runtime)
        else:
            slot = _slot(defaults, {"name": name or settings.get("model"), **settings}, runtime)
        if slot.name in slots:
            raise ValueError(f"Two members are named {slot.name!r}; pass a dict to name them apart.")
        slots[slot.name] = slot
    set_wording(slots.values(), system, prompt)
    return slots


def fitted_slot(config: MemberConfig, runtime: Runtime) -> MemberSlot:
    """For a member of a stored ensemble, whose folder may have been written to since."""
    digest = None if config.served_as else weights_digest(config.model)
    if digest is None:
        return MemberSlot(config, runtime)
    slot = MemberSlot(replace(config, fingerprint=digest), runtime)
    slot.is_as_fitted = config.fingerprint in (None, digest)
    return slot


def bind_members(
    slots: dict[str, MemberSlot], bind: Mapping[str, MemberSource], runtime: Runtime, pruned: Mapping[str, str]
) -> None:
    """Put other models in some slots, or the same ones elsewhere. What a binding does not say stays.

    `pruned` says why each other member of the pool is not in the ensemble.
    """
    for name, member in bind.items():
        if name not in slots:
            why = f"was pruned ({pruned[name]}), so leave it out" if name in pruned else "is unknown"
            raise ValueError(f"Member {name!r} in bind {why}; the members are {', '.join(slots)}.")
        before = slots[name]
        settings = _settings_of(member)
        if settings is None:
            slot = _object_slot(member, name, runtime)
            slot.config = MemberConfig.from_dict(_untied(before.config) | {"fingerprint": slot.config.fingerprint})
        else:
            slot = _rebound(before, settings | {"name": name}, runtime)
            if "answer_prefix" not in settings and _wording(slot.config) != _wording(before.config):
                slot.config.answer_prefix = None
        only_moved = settings is not None and before.endpoint is None and settings.keys() <= {*PLACEMENT, *PRICES}
        slot.is_as_fitted = before.is_as_fitted and (only_moved or slot.config.scores_as(before.config))
        slots[name] = slot


def set_wording(slots: Iterable[MemberSlot], system: str | None, prompt: str | None, keep_own: bool = True) -> None:
    """Give the members that read questions this system message and this template. "" takes one away.

    With `keep_own`, a member that has such a setting keeps it.
    """
    given = {key: text for key, text in zip(WORDING, (system, prompt), strict=True) if text is not None}
    for slot in slots:
        before = slot.config
        changes: Json = {key: text for key, text in given.items() if not (keep_own and getattr(before, key))}
        after = replace(before, **changes)
        if not before.encoder and after != before:
            slot.config = replace(after, answer_prefix=None)  # what it writes first may change too
            slot.is_as_fitted = False
        _check_prompt(slot.config)


def _wording(config: MemberConfig) -> list[str | None]:
    return [getattr(config, key) for key in WORDING]


def _check_prompt(config: MemberConfig) -> None:
    placeholder = "{option}" if config.encoder else "{question}"
    if config.prompt and placeholder not in config.prompt:
        raise ValueError(f"Member {config.name!r}: its prompt needs {placeholder}.")


def share_weights(slots: Iterable[MemberSlot]) -> None:
    """One VLM at several resolutions is loaded once."""
    first: dict[Hashable, MemberSlot] = {}
    for slot in slots:
        config = slot.config
        if config.model and not config.encoder and not slot.endpoint:
            placement = str(slot.runtime.device), slot.runtime.dtype
            weights = config.model, config.revision, config.quantize, config.resolution
            owner = first.setdefault((weights, placement), slot)
            slot.weights_of = None if owner is slot else owner


def check_prices(slots: Iterable[MemberSlot], ledger: Ledger) -> None:
    """A limit on spending that some requests would escape is refused."""
    for slot in slots:
        if ledger.limit is not None and slot.endpoint and slot.config.input_price is None:
            raise ValueError(f"max_spend needs prices: give member {slot.name!r} its input_price and output_price.")


def _rebound(before: MemberSlot, settings: Json, runtime: Runtime) -> MemberSlot:
    fitted = before.config
    if before.endpoint and not settings.keys() & {"model", "revision", "endpoint"}:
        kept = {key: getattr(before.endpoint, key) for key in ENDPOINT_SETTINGS}
        settings = {**kept, "endpoint": before.endpoint.url, **settings}
    if "endpoint" in settings:
        hub_id = None if os.path.isabs(fitted.model or "") else fitted.model
        slot = _slot(fitted.to_dict(), {"model": fitted.served_as or hub_id, **settings}, runtime)
        slot.config.model = fitted.model  # so that a saved copy still names what was fitted
        return slot
    if settings.keys() & {"model", "revision"}:
        return _slot(_untied(fitted), {"model": fitted.model, **settings}, before.runtime)
    changed = _slot(fitted.to_dict(), settings, before.runtime)
    return MemberSlot(changed.config, changed.runtime, before.own_member)


def _untied(config: MemberConfig) -> Json:
    return {key: value for key, value in config.to_dict().items() if key not in TIED_TO_THE_MODEL}


def _settings_of(member: MemberSource) -> Json | None:
    """`None` for an object."""
    if isinstance(member, str | os.PathLike):
        source = os.fspath(member)
        return {"endpoint" if "://" in source else "model": source}
    return dict(member) if isinstance(member, Mapping) else None


def _object_slot(member: object, name: str | None, runtime: Runtime) -> MemberSlot:
    name = name or str(getattr(member, "name", type(member).__name__))
    if not hasattr(member, "score_choices") and not hasattr(member, "answer"):
        raise ValueError(f"Unknown member {name!r}: it has no `score_choices` or `answer`.")
    config = MemberConfig(name, fingerprint=object_fingerprint(member))
    return MemberSlot(config, runtime, member)  # type: ignore[arg-type]


def _slot(defaults: Json, given: Json, runtime: Runtime) -> MemberSlot:
    """Deals the settings out to a runtime, an endpoint and a config."""
    if "api_key" in given:
        raise ValueError("Keys come from the environment: name the variable with api_key_env.")
    if not given["name"]:
        raise ValueError('A member needs a model or a name, as in {"model": ..., "endpoint": ...}.')
    settings = defaults | given
    runtime = replace(runtime, **_pop(settings, PLACEMENT))
    if "endpoint" in settings:
        endpoint = Endpoint(settings.pop("endpoint"), **_pop(settings, ENDPOINT_SETTINGS))
        settings["served_as"] = settings.pop("model", None) or settings["name"]
        settings["fingerprint"] = endpoint.fingerprint
        return MemberSlot(MemberConfig.from_dict(settings), runtime, endpoint=endpoint)
    config = MemberConfig.from_dict(settings)
    if "input_price" in given and not config.served_as:
        raise ValueError(f"Member {config.name!r} has prices, which need an endpoint to count its tokens.")
    if "model" in given:
        config = _pinned(config, runtime)
        config.encoder = encoder_kind(config, runtime) if config.model else None
    return MemberSlot(config, runtime)


def _pop(settings: Json, keys: Sequence[str]) -> Json:
    return {key: settings.pop(key) for key in keys if key in settings}


def _pinned(member: MemberConfig, runtime: Runtime) -> MemberConfig:
    """Check that the member exists, and fix it to a Hub commit, or to an absolute path and its weights."""
    if member.model is None:
        return replace(member, fingerprint=None)
    if os.path.isdir(member.model):
        if not any(os.path.isfile(os.path.join(member.model, name)) for name in (CONFIG_NAME, ADAPTER_CONFIG_NAME)):
            raise ValueError(
                f"Unknown member {member.name!r}: the folder has no {CONFIG_NAME} or {ADAPTER_CONFIG_NAME}."
            )
        return replace(member, model=os.path.abspath(member.model), fingerprint=weights_digest(member.model))
    offline = runtime.local_files_only or is_offline_mode()
    try:
        api = HfApi(token=runtime.token)
        commit = api.resolve_revision(member.model, revision=member.revision, local_files_only=offline)
    except Exception as error:
        raise ValueError(
            f"Unknown member {member.name!r}: neither a folder nor a Hub model within reach ({type(error).__name__})."
        ) from error
    return replace(member, revision=commit.resolved, fingerprint=None)
