import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from training.service_client import ServiceClient


class TellsThePort(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = b'{"decision": %d}' % self.client_address[1]
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


def test_each_thread_keeps_a_connection_of_its_own():
    with ThreadingHTTPServer(("127.0.0.1", 0), TellsThePort) as server, ThreadPoolExecutor(1) as other:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        with closing(ServiceClient(httpx.URL(f"http://127.0.0.1:{server.server_port}"))) as client:
            mine, theirs, mine_again = (
                client.predict(b""),
                other.submit(client.predict, b"").result(),
                client.predict(b""),
            )
        server.shutdown()
    assert mine == mine_again != theirs
