"""The commands for stock Redis clients. Their requests end with the connection that made them, or with the server."""

import hmac
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from forebay._bounds import MAX_COUNT
from forebay._fields import KEYWORDS
from forebay._kernel import Ticket, view_of
from forebay.enums import State
from forebay.errors import InputError, Rejected
from forebay.server import messages
from forebay.server.core.connection import Connection
from forebay.server.core.ledger import LIVE, Claim, Ledger, Owner
from forebay.server.core.resp import OK, CommandReader, Reply, encode_error, encode_reply

TEXT_KINDS = ("text", "texts", "texts_by_name", "group", "pool", "node", "when_spent")
FLAGS = {"true": True, "1": True, "false": False, "0": False}
BEFORE_AUTH = ("AUTH", "HELLO", "QUIT")


class Refusal(Exception):
    """A command's error, which starts with its code."""


class StockClient(Owner):
    def __init__(self, connection: Connection, stock: "Stock") -> None:
        super().__init__()
        self.connection, self._stock = connection, stock
        self.commands = CommandReader()
        self.resp_version = 2
        self.admitting: Claim | None = None  # later commands wait behind this ADMIT, so that replies keep their order
        self.wants_session = False

    def reply(self, value: Reply) -> None:
        self.connection.reply(encode_reply(value, self.resp_version))

    def tell(self, claim: Claim) -> None:
        ticket = claim.ticket
        if ticket is not None and ticket.state == State.QUEUED:
            return
        is_over = ticket is None or ticket.state not in LIVE
        if claim is self.admitting:
            self.admitting = None
            self._stock.unblocked.append(self)
            if is_over:
                self.connection.reply(encode_error(_why_refused(claim)))
            else:
                self.reply(_fields(claim))
        if is_over:
            self.claims.pop(claim.tag, None)
            self._stock.by_id.pop(claim.tag, None)


class Stock:
    def __init__(self, ledger: Ledger, token: str | None, admin_token: str | None) -> None:
        self._ledger, self._token, self._admin_token = ledger, token, admin_token
        self._version = version("forebay")
        self.by_id: dict[str, Claim] = {}
        self.unblocked: deque[StockClient] = deque()  # those whose next commands can now run
        self._commands: dict[str, Callable[[StockClient, list[str], float], None]] = {
            "ADMIT": self._admit,
            "RELEASE": self._release,
            "RENEW": self._renew,
            "STATUS": self._status,
            "SESSION": self._session,
            "AUTH": self._auth,
            "HELLO": self._hello,
            "PING": lambda client, words, now: (
                client.reply(words[0]) if words else client.connection.reply(b"+PONG\r\n")
            ),
            "QUIT": self._quit,
            # Stock clients send these when they connect, and need no more than an answer.
            "CLIENT": lambda client, words, now: client.connection.reply(OK),
            "SELECT": lambda client, words, now: client.connection.reply(OK),
            "COMMAND": lambda client, words, now: client.reply([]),
            "CONFIG": lambda client, words, now: client.reply(dict.fromkeys(words[1:], "")),
        }

    def run(self, client: StockClient, now: float) -> None:
        """Runs a client's commands until one has to wait."""
        connection = client.connection
        while client.admitting is None and not client.wants_session and not connection.is_closed:
            if (command := client.commands.next_command()) is None:
                return
            name = command[0].upper()
            try:
                if not connection.is_user and name not in BEFORE_AUTH:
                    raise Refusal("NOAUTH this server needs a token: send AUTH first")
                if name not in self._commands:
                    raise Refusal(f"ERR unknown command {command[0][:50]!r}; use ADMIT, RELEASE, RENEW or STATUS")
                self._commands[name](client, command[1:], now)
            except Refusal as refusal:
                connection.reply(encode_error(str(refusal)))
            except InputError as error:
                connection.reply(encode_error(f"ERR {error}"))

    def disconnected(self, client: StockClient, now: float) -> None:
        for claim in client.claims.values():
            del self.by_id[claim.tag]
        self._ledger.cancel(client.claims.values(), now)

    def _admit(self, client: StockClient, words: list[str], now: float) -> None:
        claim = client.admitting = Claim(client, secrets.token_hex(16), _keywords(words))
        self.by_id[claim.tag] = claim
        self._ledger.add(claim, now)

    def _release(self, client: StockClient, words: list[str], now: float) -> None:
        options = _options(words[1:])
        if (claim := self._held(words[:1], "RELEASE id", now)) is not None:
            self._ledger.end(claim, "fail" if "reason" in options else "finish", options, now)
            self.by_id.pop(claim.tag, None)
        client.reply(claim is not None)

    def _renew(self, client: StockClient, words: list[str], now: float) -> None:
        claim = self._held(words, "RENEW id", now)
        client.reply(claim is not None and self._ledger.scheduler.renew(_ticket(claim), now))

    def _status(self, client: StockClient, words: list[str], now: float) -> None:
        claim = self._held(words, "STATUS id", now)
        client.reply(None if claim is None else _fields(claim))

    def _held(self, words: list[str], usage: str, now: float) -> Claim | None:
        if len(words) != 1:
            raise Refusal(f"ERR expected {usage}")
        self._ledger.advance(now)
        return self.by_id.get(words[0])

    def _session(self, client: StockClient, words: list[str], now: float) -> None:
        if words != [str(messages.VERSION)]:
            raise Refusal(f"NOPROTO this server speaks version {messages.VERSION} of the session protocol")
        client.wants_session = True
        client.connection.reply(OK)

    def _auth(self, client: StockClient, words: list[str], now: float) -> None:
        if len(words) not in (1, 2):
            raise Refusal("ERR expected AUTH token")
        self._check_token(client.connection, words[-1])
        client.connection.reply(OK)

    def _hello(self, client: StockClient, words: list[str], now: float) -> None:
        if words and words[0] not in ("2", "3"):
            raise Refusal("NOPROTO this server speaks RESP 2 and 3")
        if len(words) >= 4 and words[1].upper() == "AUTH":
            self._check_token(client.connection, words[3])
        if not client.connection.is_user:
            raise Refusal("NOAUTH this server needs a token: send HELLO 3 AUTH default TOKEN")
        client.resp_version = int(words[0]) if words else client.resp_version
        about: dict[str, Reply] = {"server": "forebay", "version": self._version, "proto": client.resp_version}
        client.reply({**about, "forebay_protocol": messages.VERSION, "mode": "standalone", "role": "master"})

    def _quit(self, client: StockClient, words: list[str], now: float) -> None:
        client.connection.reply(OK)
        client.connection.close()

    def _check_token(self, connection: Connection, given: str) -> None:
        is_user, is_admin = (
            token is not None and hmac.compare_digest(given.encode(), token.encode())
            for token in (self._token, self._admin_token)
        )
        if not (is_user or is_admin or connection.is_admin):
            connection.close()  # so that each guess costs a connection
            raise Refusal("WRONGPASS the token is not this server's")
        connection.is_user = True
        connection.is_admin |= is_admin


def _ticket(claim: Claim) -> Ticket:
    assert claim.ticket is not None  # a client learns a request's id only when it starts
    return claim.ticket


def _fields(claim: Claim) -> dict[str, Reply]:
    fields = dict(zip(messages.View.__struct_fields__, view_of(_ticket(claim)), strict=True))
    return {**fields, "id": claim.tag, "number": fields["id"]}


def _why_refused(claim: Claim) -> str:
    error = claim.error or _ticket(claim).refusal()
    if error is None:
        return f"REJECTED {_ticket(claim).reason} the request was ended while it waited"
    if not isinstance(error, Rejected):
        return f"ERR {error}"
    retry_after = "" if error.retry_after is None else f" retry_after={error.retry_after:.6f}"
    return f"REJECTED {error.reason}{retry_after} {error}"


def _keywords(words: list[str]) -> dict[str, Any]:
    """Reads words such as `user bi units 2 roles a roles b tags.team x`. The scheduler checks the values."""
    if len(words) % 2:
        raise Refusal("ERR expected keywords and their values, such as: user bi units 2")
    keywords: dict[str, Any] = {}
    for word, text in zip(words[::2], words[1::2], strict=True):
        name, dot, entry = word.partition(".")
        kind = KEYWORDS[name][0] if name in KEYWORDS else None
        value = text if kind in TEXT_KINDS else FLAGS.get(text.lower(), text) if kind == "flag" else _number(text)
        if kind == "texts" and not dot:
            keywords.setdefault(name, []).append(value)
            continue
        table, key = (keywords.setdefault(name, {}), entry) if dot and kind != "texts" else (keywords, word)
        if not isinstance(table, dict) or key in table:
            raise Refusal(f"ERR {word[:50]}: it is given twice")
        table[key] = value
    return keywords


def _options(words: list[str]) -> dict[str, Any]:
    """Reads words such as `used.tokens 812 reason overloaded`."""
    options = _keywords(words) if len(words) % 2 == 0 else {"": None}
    if options.keys() - {"used", "reason"} or options.get("reason", "overloaded") != "overloaded":
        raise Refusal("ERR expected RELEASE id, and then perhaps: used.tokens 812 reason overloaded")
    return options


def _number(text: str) -> int | float | str:
    """A whole number past 64 bits is a float, since MessagePack could not list its request to an operator."""
    with suppress(ValueError):
        if abs(whole := int(text)) <= MAX_COUNT:
            return whole
    with suppress(ValueError):
        return float(text)
    return text
