"""A fake Slack server on loopback: Socket Mode and the Web API methods that ghostswarm calls.

It grants the scopes and sends the events of the shipped manifest, and no others.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import re
import socket
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from harness import ROOT, until
from ports import reserve_port

MANIFEST = json.loads((ROOT / "deploy/slack-manifest.json").read_text())
BOT_TOKEN, APP_TOKEN, ME = "xoxb-1-bot-secret", "xapp-1-app-secret", "UBOT"
SCOPES = {
    "chat.postMessage": "chat:write",
    "chat.postEphemeral": "chat:write",
    "chat.update": "chat:write",
    "chat.delete": "chat:write",
    "files.info": "files:read",
    "files.getUploadURLExternal": "files:write",
    "files.completeUploadExternal": "files:write",
}
TEXT, CLOSE, PING, PONG = 1, 8, 9, 10


class SlackError(Exception):
    def __init__(self, error, **fields):
        self.answer = {"ok": False, "error": error} | fields


def direct(user):
    """The channel of the app's conversation with a user."""
    return f"D{user[1:]}"


class WebSocket:
    """The server's end of one WebSocket, as RFC 6455 defines it."""

    def __init__(self, handler):
        self.handler, self.lock, self.unresponsive, self.pings = handler, threading.Lock(), False, 0

    def send(self, data, opcode=TEXT):
        data = json.dumps(data).encode() if isinstance(data, dict) else data
        size = bytes([len(data)]) if len(data) < 126 else struct.pack("!BH", 126, len(data))
        with self.lock, contextlib.suppress(OSError, ValueError):
            self.handler.wfile.write(bytes([0x80 | opcode]) + size + data)

    def frames(self):
        read = self.handler.rfile.read
        while len(head := read(2)) == 2:
            assert head[1] & 0x80, "a client must mask its frames"
            if (size := head[1] & 0x7F) == 126:
                (size,) = struct.unpack("!H", read(2))
            mask = itertools.cycle(read(4))
            yield head[0] & 0x0F, bytes(byte ^ next(mask) for byte in read(size))

    def cut(self):
        with contextlib.suppress(OSError):
            self.handler.connection.shutdown(socket.SHUT_RDWR)


class Slack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", reserve_port()), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scopes = list(MANIFEST["oauth_config"]["scopes"]["bot"])
        self.member_of = {"COPS", "CLOBBY"}
        self.lock, self.numbers = threading.RLock(), itertools.count(1)
        self.links, self.tickets, self.unacked, self.acks = [], set(), {}, {}
        self.messages, self.ephemerals, self.responses, self.uploads = [], [], [], []
        self.files, self.slots, self.requests, self.calls = {}, {}, [], []
        # This maps a method to the HTTP error statuses that its next calls get.
        self.failures = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for link in list(self.links):
            link.cut()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    # Actions of Slack users.

    def write(self, user, text, channel=None, thread=None, **fields):
        """Sends a user's message, by default as a direct message to the app, and returns it."""
        message = {"channel": channel or direct(user), "user": user, "text": text} | fields
        if "files" in fields:
            message["subtype"] = "file_share"
        return self.add(message | ({"thread_ts": thread["ts"]} if thread else {}))

    def mention(self, user, text, channel="COPS", **fields):
        return self.write(user, f"<@{ME}> {text}", channel, **fields)

    def share(self, name, content, mimetype="text/plain", **fields):
        """Stores a file, and returns its entry for a message's `files`."""
        file = {"id": f"F{next(self.numbers)}", "name": name, "mimetype": mimetype}
        file |= {"size": len(content), "url_private_download": f"{self.url}/files/{file['id']}"}
        self.files[file["id"]] = (file, content)
        return file | fields

    def command(self, user, text, channel=None):
        """Sends a slash command, and returns the payload of its acknowledgement."""
        (command,) = MANIFEST["features"]["slash_commands"]
        payload = {"command": command["command"], "text": text, "user_id": user, "team_id": "T1"}
        payload |= {"channel_id": channel or direct(user), "response_url": f"{self.url}/respond"}
        payload["trigger_id"] = f"1.{next(self.numbers)}.abc"
        return self.acked(self.envelope("slash_commands", payload)).get("payload")

    def press(self, user, message, label):
        (block,) = (block for block in message["blocks"] if block["type"] == "actions")
        (button,) = (each for each in block["elements"] if each["text"]["text"] == label)
        payload = {"type": "block_actions", "user": {"id": user}, "actions": [button]}
        payload |= {"channel": {"id": message["channel"]}, "message": dict(message)}
        self.acked(self.envelope("interactive", payload))

    # What Slack users see.

    def ours(self):
        with self.lock:
            return [message for message in self.messages if message["user"] == ME]

    def replies(self, to):
        """The texts that the app has in a message's thread."""
        thread = to.get("thread_ts", to["ts"])
        return [each["text"] for each in self.ours() if each.get("thread_ts") == thread]

    def called(self, method):
        return [arguments for name, arguments in list(self.calls) if name == method]

    # Socket Mode.

    def add(self, message):
        with self.lock:
            message |= {"type": "message", "ts": f"1700000000.{next(self.numbers):06}"}
            self.messages.append(message)
        self.announce(message)
        return message

    def announce(self, message, **retry):
        """Sends the events that a message causes, and returns the ids of their envelopes."""
        wanted = MANIFEST["settings"]["event_subscriptions"]["bot_events"]
        if message["channel"].startswith("D"):
            name, event = "message.im", message | {"channel_type": "im"}
        elif f"<@{ME}>" in message.get("text", ""):
            name, event = "app_mention", message | {"type": "app_mention"}
        else:
            return []
        payload = {"type": "event_callback", "team_id": "T1", "event": event}
        payload["event_id"] = f"Ev{message['ts']}"
        return [self.envelope("events_api", payload, **retry)] if name in wanted else []

    def envelope(self, kind, payload, link=None, **fields):
        envelope = {"envelope_id": f"env-{next(self.numbers)}", "type": kind, "payload": payload}
        envelope |= {"accepts_response_payload": kind == "slash_commands"} | fields
        with self.lock:
            self.unacked[envelope["envelope_id"]] = envelope
            for each in [link] if link else self.links[-1:]:
                each.send(envelope)
        return envelope["envelope_id"]

    def acked(self, envelope_id):
        return until(lambda: self.acks.get(envelope_id))

    def serve_socket(self, link):
        with self.lock:
            self.links.append(link)
            link.send({"type": "hello", "num_connections": len(self.links)})
            for envelope in self.unacked.values():
                link.send(envelope | {"retry_attempt": 1, "retry_reason": "timeout"})
        try:
            for opcode, data in link.frames():
                link.pings += opcode == PING
                if opcode == CLOSE:
                    return link.send(data, CLOSE)
                if opcode == PING and not link.unresponsive:
                    link.send(data, PONG)
                if opcode == TEXT and not link.unresponsive:
                    with self.lock:
                        ack = json.loads(data)
                        self.acks[ack["envelope_id"]] = ack
                        self.unacked.pop(ack["envelope_id"], None)
        finally:
            with self.lock:
                self.links.remove(link)

    # The Web API. Each method returns the fields of its answer.

    def call(self, method, token, arguments):
        wanted = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if token != wanted:
            known = token in (APP_TOKEN, BOT_TOKEN)
            raise SlackError("not_allowed_token_type" if known else "invalid_auth")
        self.need(SCOPES.get(method))
        if not hasattr(self, name := method.replace(".", "_")):
            raise SlackError("unknown_method")
        return getattr(self, name)(**arguments) or {}

    def need(self, scope):
        if scope and scope not in self.scopes:
            raise SlackError("missing_scope", needed=scope)

    def joined(self, channel):
        if channel[0] not in "UD" and channel not in self.member_of:
            raise SlackError("not_in_channel")
        return direct(channel) if channel[0] == "U" else channel

    def own(self, channel, ts):
        found = [each for each in self.ours() if (each["channel"], each["ts"]) == (channel, ts)]
        if not found:
            raise SlackError("message_not_found")
        return found[0]

    def auth_test(self):
        return {"team": "Acme", "team_id": "T1", "user": "ghost", "user_id": ME, "bot_id": "B1"}

    def apps_connections_open(self):
        self.tickets.add(ticket := f"ticket={next(self.numbers)}")
        return {"url": f"ws://127.0.0.1:{self.server_port}/link/?{ticket}"}

    def chat_postMessage(self, channel, text="", blocks=None, thread_ts=None, **options):
        message = {"channel": self.joined(channel), "user": ME, "bot_id": "B1"}
        message |= content(text, blocks, {"parse": "none"} | options)
        self.add(message | ({"thread_ts": thread_ts} if thread_ts else {}))
        return {"channel": message["channel"], "ts": self.messages[-1]["ts"]}

    def chat_update(self, channel, ts, text="", blocks=None, **options):
        if len(text.encode()) > 4000:
            raise SlackError("msg_too_long")
        message = self.own(channel, ts)
        message |= content(text, blocks, {"parse": "client"} | options)
        change = {"type": "message", "subtype": "message_changed", "message": dict(message)}
        self.announce(change | {"channel": channel, "ts": f"1700000000.{next(self.numbers):06}"})
        return {"channel": channel, "ts": ts}

    def chat_delete(self, channel, ts):
        self.messages.remove(self.own(channel, ts))

    def chat_postEphemeral(self, channel, user, text, **_):
        self.ephemerals.append((self.joined(channel), user, text))

    def conversations_replies(self, channel, ts, oldest="0", latest="9", cursor=0, **_):
        """Returns short pages, as Slack may, so that the client must follow the cursor."""
        self.need("im:history" if channel[0] == "D" else "channels:history")
        first, *rest = (each for each in self.messages if ts in (each["ts"], each.get("thread_ts")))
        rest = [each for each in rest if oldest < each["ts"] < latest][int(cursor) :]
        more = {"next_cursor": str(int(cursor) + 2) if rest[2:] else ""}
        return {"messages": [first, *rest[:2]], "response_metadata": more}

    def files_info(self, file):
        return {"file": self.files[file][0]}

    def files_getUploadURLExternal(self, filename, length):
        if not int(length):
            raise SlackError("invalid_arguments")
        self.slots[file := f"F{next(self.numbers)}"] = {"name": filename, "length": int(length)}
        return {"file_id": file, "upload_url": f"{self.url}/upload/{file}"}

    def files_completeUploadExternal(self, files, channel_id, thread_ts=None):
        # Unlike chat.postMessage, it takes no user in place of a channel.
        if channel_id != self.joined(channel_id):
            raise SlackError("invalid_arguments")
        for file in json.loads(files):
            slot = self.slots.pop(file["id"])
            if len(slot["content"]) != slot["length"]:
                raise SlackError("file_not_found")
            self.uploads.append((channel_id, thread_ts, slot["name"], slot["content"]))
        return {"files": json.loads(files)}


def content(text, blocks, options):
    """Returns a message's fields, plus `notifies`, which lists whom Slack would notify."""
    if not text:
        raise SlackError("no_text")
    fields = {"text": text, "notifies": set(re.findall(r"<([!@][^>|]+)", text))}
    if options["parse"] != "none" or options.get("link_names"):
        fields["notifies"] |= set(re.findall(r"@(?:channel|here|everyone)", text))
    if blocks is not None:
        fields["blocks"] = json.loads(blocks) if isinstance(blocks, str) else blocks
        if any(len(block["text"]["text"]) > 3000 for block in fields["blocks"] if "text" in block):
            raise SlackError("invalid_blocks")
    return fields | {"notifies": sorted(fields["notifies"])}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, body, status=200, kind="application/json", **headers):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in (headers | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        slack, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        slack.requests.append(url.path)
        match url.path.strip("/").split("/"):
            case ["api", method]:
                self.call(method, token, url.query, body)
            case ["link"]:
                self.upgrade(url.query)
            case ["files", file] if token == BOT_TOKEN and "files:read" in slack.scopes:
                file, data = slack.files[file]
                self.answer(data, kind=file["mimetype"])
            case ["files", _]:
                self.answer(b"<!DOCTYPE html><title>Sign in</title>", kind="text/html")
            case ["moved"]:
                self.answer(b"", 302, Location=url.query)
            case ["upload", file]:
                slack.slots[file]["content"] = body
                self.answer(b"OK", kind="text/plain")
            case ["respond"]:
                slack.responses.append(json.loads(body))
                self.answer(b"ok", kind="text/plain")
            case _:
                self.answer(b"", 404)

    do_GET = do_POST

    def call(self, method, token, query, body):
        slack, arguments = self.server, dict(parse_qsl(query))
        if "json" not in self.headers.get("Content-Type", ""):
            arguments |= dict(parse_qsl(body.decode()))
        elif method.startswith("chat."):
            arguments |= json.loads(body)
        with slack.lock:
            slack.calls.append((method, arguments))
            if failures := slack.failures.get(method):
                status = failures.pop(0)
                error = "ratelimited" if status == 429 else "internal_error"
                return self.answer({"ok": False, "error": error}, status, Retry_After=1)
            try:
                answer = {"ok": True} | slack.call(method, token, arguments)
            except SlackError as refusal:
                answer = refusal.answer
            self.answer(answer, x_oauth_scopes=",".join(slack.scopes))

    def upgrade(self, ticket):
        if ticket not in self.server.tickets or self.headers["Upgrade"].lower() != "websocket":
            return self.answer(b"", 400)
        self.server.tickets.remove(ticket)
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", proof)
        self.end_headers()
        self.close_connection = True
        self.server.serve_socket(WebSocket(self))
