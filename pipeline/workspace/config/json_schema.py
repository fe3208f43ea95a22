"""Prints the config's JSON Schema, for editors. `make schema` writes it to `schema/`."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from headrace_common.base_models import Settings
from pipeline.workspace.config.config import Config
from trainer_module.tasks.registry import BUILT_IN

_TEXT = {"type": "string"}


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        if described.get("default") in (None, "") or isinstance(described["default"], dict):
            described.pop("default", None)
        return described

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        """Adds the short forms that validators accept, such as one word in place of a list."""
        full = super().function_before_schema(schema)
        short = {
            "_as_list": _TEXT,
            "_separator": _TEXT,
            "_one_or_more": {"type": ["string", "object"]},
            "_square": {"type": "integer"},
            "_equal_shares": {"type": "array", "items": _TEXT},
        }.get(schema["function"]["function"].__name__)
        return {"anyOf": [full, short]} if short else full


def json_schema() -> dict[str, Any]:
    tasks = {name: built_in.settings for name, built_in in BUILT_IN.items()}
    models: list[type[Settings]] = [Config, *tasks.values()]
    _, top = models_json_schema(
        [(m, "validation") for m in models], schema_generator=_WithoutTitles
    )
    definitions = top["$defs"]
    config = definitions.pop("Config")
    del definitions["TaskSettings"]
    for name, settings in tasks.items():
        definitions[settings.__name__]["properties"]["type"] = {"const": name}
        if name != "tabular":
            definitions[settings.__name__]["required"] = ["type"]
    own_task = {"properties": {"type": {**_TEXT, "pattern": r"\.py:\w+$"}}, "required": ["type"]}
    built_in = [{"$ref": f"#/$defs/{settings.__name__}"} for settings in tasks.values()]
    config["properties"]["task"] = {"anyOf": [*built_in, own_task, _TEXT]}
    for name, short in (("KerasObject", _TEXT), ("StartingPoint", {"type": ["string", "integer"]})):
        definitions[name] = {"anyOf": [definitions[name], short]}
    return {"$schema": GenerateJsonSchema.schema_dialect, **config, "$defs": definitions}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
