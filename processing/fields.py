"""Several typed questions on one document: as users write them, and as the rows that ask them."""

import re
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from ..configuration.configuration_v3fusion import Json
from .answer_values import ANSWER_TYPES, AnswerType, checked_type
from .questions import Question, Row, images_of

type Fields = dict[str, Field]
type FieldsSource = Mapping[str, Any] | type  # fields by name, a flat JSON Schema, or a pydantic model

MAX_FIELDS = 100
MAX_NAME_CHARACTERS = 200
_SCHEMA_TYPES = {"string": "text", "number": "number", "integer": "integer", "boolean": "boolean"}
_MOST_REFERENCES = 8  # followed from one property


class Field(TypedDict):
    question: str
    type: AnswerType
    choices: NotRequired[list[str]]


def checked_fields(given: FieldsSource) -> Fields:
    """Bring fields into one form.

    Args:
        given: By name, each field's `question`, `type` and any `choices`, or just one of the first two. Or a flat JSON
            Schema or a pydantic model, whose descriptions are the questions.

    Returns:
        Each field with its question and its type.

    Example:
        >>> checked_fields({"due_date": "date"})
        {'due_date': {'question': 'What is the due date?', 'type': 'date'}}
    """
    spec = given.model_json_schema() if hasattr(given, "model_json_schema") else given
    if not isinstance(spec, Mapping):
        raise ValueError(f"`fields` is a dict, a JSON Schema or a pydantic model, not {type(given).__name__}.")
    is_schema = spec.get("type") in ("object", "array") or ("properties" in spec and _are_schemas(spec["properties"]))
    named = spec.get("properties") if is_schema else spec
    if not isinstance(named, Mapping) or not named:
        raise ValueError("There are no fields; a schema must be an object with `properties`.")
    if len(named) > MAX_FIELDS:
        raise ValueError(f"There are {len(named):,} fields; the limit is {MAX_FIELDS}.")
    fields = {}
    for name, own in named.items():
        try:
            if not isinstance(name, str) or not 0 < len(name.strip()) <= MAX_NAME_CHARACTERS:
                raise ValueError(f"its name must be text of 1 to {MAX_NAME_CHARACTERS} characters.")
            fields[name] = _field(name, _from_property(name, own, spec) if is_schema else own)
        except ValueError as error:
            raise ValueError(f"Field {str(name)[:60]!r}: {error}") from None
    return fields


def _are_schemas(properties: object) -> bool:
    return isinstance(properties, Mapping) and all(isinstance(own, Mapping) for own in properties.values())


def _field(name: str, given: object) -> Field:
    if isinstance(given, str):
        given = {"type" if given in ANSWER_TYPES else "question": given}
    if not isinstance(given, Mapping | None):
        raise ValueError("give its `question` and its `type`.")
    settings = {key: value for key, value in (given or {}).items() if value is not None}
    unknown = settings.keys() - Field.__annotations__.keys()
    if unknown:
        raise ValueError(f"it has {str(unknown.pop())[:40]!r}, which is none of question, type and choices.")
    answer_type = checked_type(settings.get("type", "text"))
    asked = Question.from_row({"question": settings.get("question", ""), "choices": settings.get("choices")})
    field = Field(question=asked.text.strip() or _question_about(name, answer_type), type=answer_type)
    if asked.choices:
        field["choices"] = list(asked.choices)
    return field


def _question_about(name: str, answer_type: str, description: str = "") -> str:
    words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name).lower().split())
    subject = f"{words} ({description.removesuffix('.')})" if description else words
    return f"Is this true of the image: {subject}?" if answer_type == "boolean" else f"What is the {subject}?"


def _from_property(name: str, given: object, schema: Mapping[str, Any]) -> Json:
    own = flat_property(given, schema)
    choices = [own["const"]] if "const" in own else own.get("enum")
    stated = next((kind for kind in own["type"] if kind != "null"), "string" if choices else None)
    if not isinstance(stated, str) or stated not in _SCHEMA_TYPES:
        raise ValueError(f"its type is {stated!r}; the schema must be flat, of {', '.join(_SCHEMA_TYPES)}.")
    answer_type = "date" if own.get("format") == "date" else _SCHEMA_TYPES[stated]
    description = str(own.get("description") or "").strip()
    is_question = any(mark in description for mark in "?？؟")
    question = description if is_question else _question_about(name, answer_type, description)
    return {"question": question, "type": answer_type, "choices": choices}


def flat_property(given: object, schema: Mapping[str, Any], depth: int = 0) -> Json:
    """With its reference followed and its first alternative merged in. `type` is a list, with "null" if it may be."""
    if not isinstance(given, Mapping) or depth > _MOST_REFERENCES:
        raise ValueError("it is not the schema of one value.")
    own = dict(given)
    stated = own.pop("type", [])
    types = list(stated) if isinstance(stated, list) else [stated]
    parts = own.pop("anyOf", None) or own.pop("oneOf", None) or own.pop("allOf", None) or []
    if "$ref" in own:
        definitions = schema.get("$defs") or schema.get("definitions")
        key = str(own.pop("$ref")).rpartition("/")[2]
        parts = [definitions.get(key) if isinstance(definitions, Mapping) else None]
    if not isinstance(parts, list):
        raise ValueError("its alternatives must be a list.")
    values = [part for part in parts if not (isinstance(part, Mapping) and part.get("type") == "null")]
    first = flat_property(values[0], schema, depth + 1) if values else {"type": []}
    return first | own | {"type": [*types, *first["type"], *["null"] * (len(values) < len(parts))]}


def field_row(row: Row, name: str, field: Field) -> Row:
    """The row, made to ask for this field."""
    asked = {"question": field["question"], "choices": field.get("choices"), "answer_type": field["type"]}
    return cast("Row", {**row, **asked, "field": name, "category": name})


def field_rows(row: Row, fields: Fields) -> list[Row]:
    """One a field. All hold the very same tuple of images, which is how they come to be decoded once."""
    document = cast("Row", {key: cell for key, cell in row.items() if key not in ("fields", "image")})
    if row.keys() & {"image", "images"}:
        document["images"] = images_of(row)
    return [field_row(document, name, field) for name, field in fields.items()]
