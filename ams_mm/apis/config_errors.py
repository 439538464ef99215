"""Conversion of MMEngine's exceptions about a config into ``InputError``."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ams_mm.errors import InputError


@contextmanager
def convert_config_errors() -> Iterator[None]:
    """Raise ``InputError`` for a component's unknown type or argument, and for a worker's ``InputError``."""
    try:
        yield
    except TypeError as error:
        if not (match := re.match(r"(\w+)\S*\(\) got an unexpected keyword argument '(\w+)'", str(error))):
            raise
        raise InputError(f"The config sets {match[2]}, which {match[1]} does not have. Check its spelling.") from error
    except KeyError as error:
        if not (match := re.search(r"(\S+) is not in the \S*?(\w[\w ]*) registry", str(error.args[0]))):
            raise
        raise InputError(f"The config has type={match[1]}, which is not a registered {match[2]}.") from error
    except InputError as error:  # DataLoader puts the worker's traceback before the message
        raise InputError(str(error).rpartition(f"{InputError.__module__}.InputError: ")[2].strip()) from error
