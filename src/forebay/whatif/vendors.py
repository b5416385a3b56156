"""A vendor's script as a policy."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from forebay.errors import InputError, PolicyError, suggest
from forebay.policy import Policy
from forebay.whatif.files import PathLike

VENDORS = {"hologres": "Hologres", "dws": "Dws", "polardb": "PolarDB", "synapse": "Synapse"}


def import_script(vendor: str, path: PathLike, options: Mapping[str, Any] | None = None) -> tuple[Policy, list[str]]:
    """The policy that a UTF-8 script leads to, and its notices. `options` are the keywords of the profile's class."""
    from forebay import profiles
    from forebay.profiles.sql.tokens import MAX_CHARACTERS

    if vendor.casefold() not in VENDORS:
        raise InputError(f"unknown vendor {vendor!r}{suggest(vendor, VENDORS)}")
    kind = getattr(profiles, VENDORS[vendor.casefold()])
    for name in options or ():
        if name not in (known := signature(kind).parameters):
            raise InputError(f"{vendor} has no option {name!r}{suggest(name, known)}")
    profile = kind(**(options or {}))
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
