"""From the members as a caller names them to their seats."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from ..configuration.member_spec import MemberSpec
from .endpoint import Endpoint
from .hub_access import pin
from .member_fingerprints import object_fingerprint, weights_digest
from .runtime import Runtime
from .seats import Seat

PLACEMENT = ("device", "dtype")
ENDPOINT_SETTINGS = [field.name for field in fields(Endpoint) if field.name != "url"]
# What ceases to hold when another model is bound.
WEIGHTS = ("model", "revision", "opening", "quantize", "served_as", "fingerprint", "reported_as")


def seat_members(members: Any, runtime: Runtime, **settings: Any) -> dict[str, Seat]:
    """Seats from a list of Hub ids, folders, dicts of settings and objects; or from those or addresses, by name."""
    if isinstance(members, str) or not len(members):
        raise ValueError(f"`members` is a list of at least one Hub id, folder or member object, not {members!r}.")
    seats: dict[str, Seat] = {}
    for name, member in members.items() if isinstance(members, Mapping) else ((None, member) for member in members):
        seat = _seat(member, name, settings, runtime)
        if seats.setdefault(seat.spec.name, seat) is not seat:
            raise ValueError(f"Two members are named {seat.spec.name!r}; pass a dict to name them apart.")
    return seats


def fitted_seat(spec: MemberSpec, runtime: Runtime) -> Seat:
    """For a member of a stored ensemble, whose folder may have been written to since."""
    seat = Seat(spec, runtime)
    if not spec.served_as and (digest := weights_digest(spec.model)):
        seat.is_as_fitted = spec.fingerprint in (None, digest)
        spec.fingerprint = digest
    return seat


def bind_members(seats: dict[str, Seat], bind: Mapping[str, Any], runtime: Runtime) -> None:
    """Put other models in some seats, or the same ones elsewhere. What a binding does not say stays."""
    for name, member in bind.items():
        if name not in seats:
            raise ValueError(f"Unknown member {name!r} in bind; the members are {', '.join(seats)}.")
        before, given = seats[name], _settings_of(member)
        kept = before.spec.to_dict()
        others = {key: value for key, value in kept.items() if key not in WEIGHTS}
        if given is not None and before.endpoint and not given.keys() & {"model", "revision", "endpoint"}:
            given = {key: getattr(before.endpoint, key) for key in ENDPOINT_SETTINGS} | {
                "endpoint": before.endpoint.url,
                **given,
            }
        if given is None:
            seats[name] = _seat(member, name, {}, runtime)
            seats[name].spec = MemberSpec.from_dict(others | {"fingerprint": seats[name].spec.fingerprint})
        elif "endpoint" in given:
            served = before.spec.served_as or (None if os.path.isabs(before.spec.model or "") else before.spec.model)
            seats[name] = _seat({"model": served, **given, "name": name}, name, kept, runtime)
            seats[name].spec.model = before.spec.model  # so that a saved copy still names what was fitted
        elif given.keys() & {"model", "revision"}:
            seats[name] = _seat({"model": before.spec.model, **given, "name": name}, name, others, before.runtime)
        else:
            changed = _seat({**given, "name": name}, name, kept, before.runtime)
            seats[name] = Seat(changed.spec, changed.runtime, before.own_member)
        only_moved = given is not None and before.endpoint is None and given.keys() <= set(PLACEMENT)
        seats[name].is_as_fitted = before.is_as_fitted and (only_moved or seats[name].spec.scores_as(before.spec))


def _settings_of(member: Any) -> dict[str, Any] | None:
    if isinstance(member, str | os.PathLike):
        return {"endpoint" if "://" in os.fspath(member) else "model": os.fspath(member)}
    return dict(member) if isinstance(member, Mapping) else None


def _seat(member: Any, name: str | None, defaults: Mapping[str, Any], runtime: Runtime) -> Seat:
    if (given := _settings_of(member)) is None:
        name = name or getattr(member, "name", type(member).__name__)
        if not hasattr(member, "score_choices") and not hasattr(member, "answer"):
            raise ValueError(f"Unknown member {name!r}: it has no `score_choices` or `answer`.")
        return Seat(MemberSpec(name, fingerprint=object_fingerprint(member)), runtime, member)
    if "api_key" in given:
        raise ValueError("Keys come from the environment: name the variable with api_key_env.")
    runtime = replace(runtime, **{key: given.pop(key) for key in PLACEMENT if key in given})
    settings, endpoint = {**defaults, "name": name or given.get("model"), **given}, None
    if not settings["name"]:
        raise ValueError('A member needs a model or a name, as in {"model": ..., "endpoint": ...}.')
    if "endpoint" in settings:
        options = {key: settings.pop(key) for key in ENDPOINT_SETTINGS if key in settings}
        endpoint = Endpoint(settings.pop("endpoint"), **options)
        settings["served_as"] = settings.pop("model", None) or settings["name"]
        settings["fingerprint"] = endpoint.fingerprint
    seat = Seat(MemberSpec.from_dict(settings), runtime, endpoint=endpoint)
    if "model" in given:
        pin(seat.spec, runtime)
        seat.spec.fingerprint = seat.spec.fingerprint if endpoint else weights_digest(seat.spec.model)
    return seat
