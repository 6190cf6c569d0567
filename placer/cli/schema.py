"""`placer schema`: the JSON Schema of one of placer's file formats."""

from typing import Annotated

from placer.cli import options
from placer.cli.output import emit
from placer.cli.parsing.declared import Argument


def schema(
    name: Annotated[str, Argument(metavar="FORMAT", help="program, cluster or mapping.")],
    output: options.Output = None,
) -> None:
    """Write the JSON Schema of a file format, for editors and validators."""
    from placer.schemas import schema_of

    emit(schema_of(name.lower()), output)
