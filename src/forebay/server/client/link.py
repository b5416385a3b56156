"""Joins a session to a socket, and to the threads and event loops that wait on it.

One lock covers the session and the socket, which never blocks. A keeper thread sends the heartbeats, reads what
arrives and reconnects. Handing an answer from one thread to another costs more than the round trip. So a thread that
is the only waiter reads its own answer, and so does an event loop. While they do, the keeper naps: it looks at the
socket only now and then, in case they have stopped.
"""

import asyncio
import logging
import secrets
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from forebay._kernel import FrameReader, ProtocolError, framed
from forebay.enums import Reason, State
from forebay.errors import GateError, Rejected
from forebay.policy import Policy
from forebay.server.client.callbacks import Callbacks
from forebay.server.client.dialing import Dialer
from forebay.server.client.loops import Mailbox
from forebay.server.client.session import Answer, Session
from forebay.server.client.ticket import RemoteTicket
from forebay.server.host import clock
from forebay.server.messages import TO_CLIENT, Ending, Options, PoolEvent
from forebay.server.spinning import ClientSpinner

NAP_SECONDS = 0.01  # for which the keeper leaves the socket to callers, and the most that a caller reads for
REDIAL_SECONDS = 0.05
REFUSED_SECONDS = 1.0  # before dialing again a server that will not have this client
LONGEST_SLEEP = 0.5  # a sleep does not count a suspension, so the keeper looks at the clock this often
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

log = logging.getLogger("forebay")


class Link:
    def __init__(
        self, dialer: Dialer, refuses: bool, policy: Policy | None, on_event: Callable[[PoolEvent], object] | None
    ) -> None:
        self.lock = threading.RLock()  # a finaliser may release a permit on the thread that holds it
        self.session = Session(
            secrets.token_bytes(32),
            clock(),
            refuses=refuses,
            policy=policy,
            wall_offset=time.time() - clock(),
            on_event=on_event and (lambda event: self.callbacks.add(partial(on_event, event))),
        )
        self.is_inherited = False
        self._dialer, self._wants_events = dialer, on_event is not None
        self._dialed = 0.0
        self._socket: socket.socket | None = None
        self._unsent = bytearray()
        self._bell, self._bell_rope = socket.socketpair()
        self._bell_rope.setblocking(False)
        self._mailboxes: dict[asyncio.AbstractEventLoop, Mailbox] = {}
        self.callbacks, self._spinner = Callbacks(), ClientSpinner()
        self._is_dialing = self._is_sending = self._has_left = False
        self._has_reader = False  # whether a thread is reading its own answer
        self._is_napping = False
        self._may_nap = False  # since the keeper last looked, callers have read, and none has asked it to listen

    def start(self, connection: socket.socket | None, trouble: str = "it has not answered") -> None:
        """`connection` is one that has been dialed already."""
        with self.lock:
            self.session.trouble = trouble
            if connection is not None:
                self._adopt(connection)
        if self._wants_events:
            self.callbacks.expect()
        threading.Thread(target=self._keep, name="forebay-keeper", daemon=True).start()

    def submit(self, ticket: RemoteTicket, mailbox: Mailbox | None) -> None:
        """With a `mailbox`, the request is sent on the next turn of that loop."""
        with self.lock:
            self.session.submit(ticket, clock())
            if mailbox is None or not mailbox.will_send:
                self._send_soon(mailbox)

    def submit_and_read(self, ticket: RemoteTicket) -> None:
        """Submits a request and, if nobody else waits, reads the first answer on this thread."""
        session, is_reader = self.session, False
        try:
            with self.lock:
                session.submit(ticket, clock())
                self._send()
                if not session.is_ready or self._has_reader or len(session.waiters) != 1:
                    return self._listen()
                is_reader = self._has_reader = self._may_nap = True
                poller = self._poller
            self._spinner.poll(poller, NAP_SECONDS)
        finally:
            if is_reader:
                self._has_reader = False  # before anything that Ctrl-C could interrupt
                with self.lock:
                    self._receive()
                    if session.waiters or session.answers:
                        self._listen()

    def end(self, ticket: RemoteTicket, how: Ending, options: Options | None, mailbox: Mailbox | None = None) -> None:
        """`mailbox` is that of the loop that asked for it, if known. A write that is due there takes this along."""
        with self.lock:
            is_watched = ticket._wake is not None or ticket._on_stop is not None
            self.session.end(ticket, how, options, clock())
            if is_watched:
                self._post()
            if self.session.is_closed:
                self._settle()
            elif mailbox is None and not self._mailboxes:
                self._send()
            elif mailbox is None or not mailbox.will_send:
                self._send_soon(self.mailbox())

    def fail(self, ticket: RemoteTicket, options: Options) -> RemoteTicket | None:
        """Fails a request, and returns the ticket of its rerun if it has one."""
        answered = threading.Event()
        with self.lock:
            rerun = self.session.fail(ticket, options, answered.set, clock())
            self._settle()
        try:
            if rerun is not None:
                answered.wait()
        except BaseException:
            with self.lock:
                self._hang_up("a call was interrupted")  # the next declaration omits the rerun
                if ticket.rerun is not None:
                    self.end(ticket.rerun, "cancel", None)
            raise
        return None if rerun is None else ticket.rerun

    def call(self, name: str, *arguments: Any) -> Answer:
        """Waits until the server has answered, or is out of reach."""
        answered = threading.Event()
        with self.lock:
            answer = self.session.call(name, list(arguments), answered.set)
            self._settle()
        answered.wait()
        return answer

    def mailbox(self) -> Mailbox | None:
        """That of the running asyncio loop, if there is one."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return None
        if (mailbox := self._mailboxes.get(loop)) is None:
            with self.lock:
                mailbox = self._mailboxes[loop] = Mailbox(loop)
        return mailbox

    def close(self) -> None:
        if not self.is_inherited:
            with self.lock:
                self.session.close(clock())
                self._settle()

    def disown(self) -> None:
        """In a forked child: closes the parent's sockets without a word. Another thread may have held the lock."""
        self.is_inherited = True
        for each in (self._socket, self._bell, self._bell_rope, *self._mailboxes.values()):
            if each is not None:
                each.close()

    # What follows is called with the lock held.

    def _settle(self) -> None:
        self._send()
        self._post()
        self._listen()
        self._leave_if_done()

    def _post(self, awake: Mailbox | None = None) -> None:
        for mailbox in list(self._mailboxes.values()):
            if mailbox.due and mailbox is not awake:
                mailbox.post()

    def _send_soon(self, mailbox: Mailbox | None) -> None:
        if mailbox is None:
            self._send()
            if self.session.waiters:
                self._listen()
        elif not mailbox.will_send:
            mailbox.loop.call_soon(self._send_for, mailbox)
            mailbox.will_send = True

    def _send_for(self, mailbox: Mailbox) -> None:
        """The loop's own callback, as is the next. Each takes the lock."""
        mailbox.will_send = False
        if self.is_inherited:
            return
        with self.lock:
            self._send()
            if self._socket is None or not self.session.is_ready:
                return self._listen()
            if self.session.waiters:
                mailbox.watch(self._socket, self._read_for)
                self._may_nap = True
                if len(self.session.waiters) == 1:
                    self._spinner.keep_turning(mailbox.loop, self.session.waiters)

    def _read_for(self, mailbox: Mailbox) -> None:
        if self.is_inherited:
            return
        with self.lock:
            if mailbox.watched is not self._socket:
                mailbox.unwatch()
            elif not self._has_reader:
                self._receive(mailbox)
        if mailbox.due:
            mailbox.deliver()
            if not self.session.waiters:  # the tasks that it has woken run first, so their calls need no further turn
                self._send_soon(mailbox)

    def _send(self) -> None:
        session, unsent = self.session, self._unsent
        if self._is_sending:  # a finaliser has come in, and the loop below will send its message
            return
        try:
            self._is_sending = True
            while self._socket is not None and (session.outbox or unsent):
                if session.outbox:
                    messages, session.outbox = session.outbox, []
                    unsent += framed(messages)
                del unsent[: self._socket.send(unsent)]
        except WOULD_BLOCK:
            self._ring()
        except OSError as error:
            self._hang_up(str(error))
        except BaseException:  # such as Ctrl-C. Nobody knows what was sent, so declare everything anew
            self._hang_up("a write was interrupted")
            raise
        finally:
            self._is_sending = False

    def _receive(self, reader: Mailbox | None = None) -> None:
        if self._socket is None:
            return
        try:
            if not (data := self._socket.recv(65536)):
                raise OSError("it closed the connection")
            self.session.receive(self._frames.read(data), clock())
        except WOULD_BLOCK:
            pass
        except (OSError, ProtocolError) as error:
            self._hang_up(str(error))
        except BaseException:
            self._hang_up("a read was interrupted")
            raise
        if self.session.must_hang_up:
            self._hang_up("it has not answered in time")
        if self.session.outbox:
            self._send()
        if self._mailboxes:
            self._post(reader)

    def _adopt(self, connection: socket.socket) -> None:
        self._frames, self._poller = FrameReader(TO_CLIENT), select.poll()
        self._poller.register(connection, select.POLLIN)
        self._unsent.clear()
        self.session.connected(clock())
        self._socket = connection
        self._send()
        self._ring()

    def _hang_up(self, why: str) -> None:
        if self._socket is not None:
            connection, self._socket = self._socket, None
            with connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # loops hold copies of it, and learn of its end this way
            self.session.disconnected(why, clock())
            self._ring()

    def _leave_if_done(self) -> None:
        if self.session.is_closed and not self.session.tickets and not self.session.answers and not self._has_left:
            self._has_left = True
            self.session.say_goodbye()
            self._send()
            self._hang_up("the gate is closed")
            self.session.trouble = "the gate is closed"
            self._ring()

    def _listen(self) -> None:
        """Makes sure that the keeper watches the socket, and knows of any new deadline."""
        self._may_nap = False
        if self._is_napping or not self.session.is_ready:
            self._is_napping = False
            self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it has been rung enough, or the keeper has ended
            self._bell_rope.send(b"!")

    def _attend(self) -> tuple[select.poll, float]:
        """The keeper's work. Returns what to wait for next, and for how many seconds."""
        session = self.session
        if not self._has_reader:
            self._receive()
        session.tick(now := clock())
        if session.must_hang_up:
            self._hang_up("it has not answered in time")
        for loop, mailbox in list(self._mailboxes.items()):
            is_closed = loop.is_closed()
            for ticket in mailbox.abandoned(now):
                error = Rejected("the request's event loop stopped while it waited", Reason.LOST, True)
                session.give_up(ticket, error, State.FAILED, now)
            if is_closed:
                self._mailboxes.pop(loop).close()
        self._send()
        self._post()
        self._leave_if_done()
        if self._socket is None and not self._is_dialing and not self._has_left:
            threading.Thread(target=self._dial, name="forebay-dialer", daemon=True).start()
            self._is_dialing = True
        self._is_napping, self._may_nap = self._has_reader or (self._may_nap and not self._unsent), False
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        if self._socket is not None and not self._is_napping:
            poller.register(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        return poller, min(max(session.next_deadline() - now, 0), NAP_SECONDS if self._is_napping else LONGEST_SLEEP)

    # The threads.

    def _keep(self) -> None:
        was_out_of_reach = False
        while not self._has_left:
            try:
                with self.lock:
                    poller, seconds = self._attend()
                    is_out_of_reach, trouble = self.session.is_out_of_reach and not self._has_left, self.session.trouble
                is_new_outage, was_out_of_reach = is_out_of_reach and not was_out_of_reach, is_out_of_reach
                if is_new_outage:  # outside the lock, because a handler may be slow
                    where = ", ".join(map(str, self._dialer.addresses))
                    log.warning("no server is in reach at %s: %s", where, trouble.removeprefix(f"{where}: "))
                if any(fd == self._bell.fileno() for fd, _ in poller.poll(seconds * 1000)):
                    self._bell.recv(4096)
            except Exception:  # such as no memory or no more threads. Holders count on the keeper, so it goes on
                log.exception("a gate's keeper thread met an error")
                time.sleep(REDIAL_SECONDS)
        with self.lock:
            self._bell.close()
            self._bell_rope.close()
        self.callbacks.close()

    def _dial(self) -> None:
        """On its own thread, because a name lookup or a frozen server must not make the keeper miss a deadline."""
        try:
            time.sleep(max(self._dialed + REDIAL_SECONDS - clock(), 0))
            self._dialed = clock()
            connection = self._dialer.dial()
            with self.lock:
                connection.close() if self._has_left else self._adopt(connection)
        except OSError as error:
            self.session.trouble = str(error)
        except GateError as error:
            if self.session.trouble != str(error):
                log.error("%s", error)
            self.session.trouble = str(error)
            time.sleep(REFUSED_SECONDS)
        finally:
            with self.lock:
                self._is_dialing = False
                self._ring()
