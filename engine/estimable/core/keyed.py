"""Fields that hold one value, or one for each split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import Discriminator, GetCoreSchemaHandler, GetJsonSchemaHandler, Tag

_ONE, _KEYED = "one value", "values by split"


@dataclass(frozen=True)
class OneOrKeyed:
    """Annotates `X | dict[str, X]`. Only the form that was meant is checked, and so reported."""

    is_keyed: Callable[[Any], bool]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        one, keyed = get_args(source)
        form = Discriminator(lambda value: _KEYED if self.is_keyed(value) else _ONE)
        tagged = _annotated(_annotated(one, Tag(_ONE)) | _annotated(keyed, Tag(_KEYED)), form)
        return handler.generate_schema(tagged)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        """Not `oneOf`: a client cannot see the rule that tells the forms apart."""
        return {"anyOf": handler(schema)["oneOf"]}


def _annotated(kind: Any, mark: object) -> Any:
    return Annotated[kind, mark]
