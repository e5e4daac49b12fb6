"""A chat server on the loopback interface, which fails when told to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import OpenAI

API_KEY = "sk-made-up-for-the-tests"
HANG = object()


def completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return {"id": "0", "object": "chat.completion", "created": 0, "choices": [choice]}


def prompt_of(body):
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def first_label(body):
    """Name the first label listed, which differs from prompt to prompt."""
    return completion(prompt_of(body).split("labels are:\n")[1].splitlines()[0])


class ChatServer(ThreadingHTTPServer):
    """`fault(n)` is what request n gets instead: a status, a body, both, or HANG."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.fault = lambda n: None
        self.received, self.answered = [], []
        self.lock = threading.Lock()
        self.hanging = threading.Semaphore(0)
        self.release = threading.Event()

    def client(self, max_retries=0, timeout=60):
        return OpenAI(
            base_url=self.url, api_key=API_KEY, max_retries=max_retries, timeout=timeout
        )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            fault = server.fault(len(server.received))
            server.received.append(body)
            if fault is None:
                server.answered.append(json.dumps(body))
        if fault is HANG:
            server.hanging.release()
            server.release.wait()
        elif isinstance(fault, tuple):
            self.respond(*fault)
        elif isinstance(fault, int):
            self.respond(fault, {"error": {"message": "Try later."}})
        else:
            self.respond(200, first_label(body) if fault is None else fault)

    def respond(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
