"""A vendor's script as a policy."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from forebay.errors import InputError, PolicyError, suggest
from forebay.policy import Policy
from forebay.whatif.files import PathLike
from forebay.whatif.tuning.grid import parse_value

VENDORS = {"hologres": "Hologres", "dws": "Dws", "polardb": "PolarDB", "synapse": "Synapse"}


def import_script(vendor: str, path: PathLike, options: Mapping[str, Any] | None = None) -> tuple[Policy, list[str]]:
    """The policy that a UTF-8 script leads to, and its notices.

    `options` are the keywords of the profile's class, as values or as TOML spells them.
    """
    from forebay import profiles
    from forebay.profiles.sql.tokens import MAX_CHARACTERS

    if vendor.casefold() not in VENDORS:
        raise InputError(f"unknown vendor {vendor!r}{suggest(vendor, VENDORS)}")
    kind = getattr(profiles, VENDORS[vendor.casefold()])
    known, keywords = signature(kind).parameters, {}
    for name, value in (options or {}).items():
        if name not in known:
            raise InputError(f"{vendor} has no option {name!r}{suggest(name, known)}")
        is_spelt = isinstance(value, str) and known[name].annotation not in (str, str | None)
        keywords[name] = parse_value(value) if is_spelt else value
    profile = kind(**keywords)
    try:
        with open(path, encoding="utf-8-sig") as file:
            notices = profile.execute(file.read(MAX_CHARACTERS + 1))
        return profile.policy(), list(notices)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except PolicyError as error:
        raise PolicyError(f"{path}: {error}") from None
