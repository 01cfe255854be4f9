"""`response_format`: a JSON Schema becomes fields, and their values become a reply that it admits."""

import json
from collections.abc import Mapping

from ..configuration.configuration_v3fusion import Json
from ..pipelines.results import FieldsResult, Result
from ..processing.fields import Fields, checked_fields, flat_property
from .replies import Piece

# A value is read, not composed, so it cannot be made to meet these.
CONSTRAINTS = frozenset(
    ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern")
)


def schema_fields(schema: Json) -> Fields:
    """Refuses a schema that a reply might not meet."""
    if schema.get("type") != "object" or not isinstance(schema.get("required", []), list):
        raise ValueError("The schema of `response_format` must be of type object, with any `required` as a list.")
    fields = checked_fields(schema)
    for name in fields:
        own = flat_property(schema["properties"][name], schema)
        unmet = sorted(own.keys() & CONSTRAINTS) + ["format"] * (own.get("format") not in (None, "date"))
        if unmet:
            raise ValueError(f"Field {name!r}: `{unmet[0]}` is not supported; leave it out, and check the value.")
    return fields


def json_piece(result: FieldsResult, schema: Json) -> Piece:
    """No value is invented. One that is missing is null, or left out; where the schema admits neither, we refuse."""
    values = {}
    lacking = {}
    for name, own in result["fields"].items():
        if own["value"] is not None or "null" in flat_property(schema["properties"][name], schema)["type"]:
            values[name] = own["value"]
        elif name in schema.get("required", ()):
            lacking[name] = own
    text = _reasons(lacking) if lacking else json.dumps(values, ensure_ascii=False)
    return Piece(text, "stop", prompt_tokens=0, completion_tokens=0, is_refusal=bool(lacking))


def _reasons(lacking: Mapping[str, Result]) -> str:
    reasons = [
        f"{name} could be {' or '.join(own['possible_values'])}, and the server has no --locale."
        if "possible_values" in own
        else f"No value was found for {name}, which the schema does not let be null."
        for name, own in lacking.items()
    ]
    return " ".join(reasons)
