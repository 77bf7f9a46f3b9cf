"""An OpenAI-style endpoint on loopback, and small documents."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.server import fresh_name

TOPICS = ["river", "stone", "cloud", "amber"]


def vector_of(text, topics=TOPICS):
    return [text.count(topic) + 0.125 for topic in topics]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint, asked = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        endpoint.keys.append(self.headers.get("authorization"))
        texts = asked.get("input") or asked["documents"]
        status = endpoint.statuses.pop(0) if endpoint.statuses else endpoint.status
        status = 400 if any("refused" in text for text in texts) else status
        if status == 200:
            endpoint.texts += texts
            endpoint.on_request(texts)
        if self.path.endswith("/rerank"):  # the shortest text is the best
            reply = {"results": [{"index": n, "relevance_score": -len(text)} for n, text in enumerate(texts)]}
        else:
            vectors = ([each + endpoint.drift for each in vector_of(text, endpoint.topics)] for text in texts)
            data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
            reply = {"data": data[::-1]}
        body = json.dumps(reply if status == 200 else {"error": "It will not do."}).encode()
        self.send_response(status)
        self.send_header("retry-after", "0")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Endpoint(ThreadingHTTPServer):
    """Its vector counts each of ``topics``. It answers with ``statuses`` first, and then with ``status``."""

    def __init__(self, topics=TOPICS):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.topics, self.status, self.statuses, self.texts, self.keys = topics, 200, [], [], []
        self.on_request, self.drift = lambda texts: None, 0
        self.url, self.name = f"http://127.0.0.1:{self.server_port}/v1", fresh_name("model")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_to(self, admin, **options):
        admin.post("models", name=self.name, kind="openai", url=self.url, model=self.name, **options)
        self.taken()
        return self

    def taken(self):
        """The texts that it has been sent since the last call."""
        texts, self.texts = self.texts, []
        return texts

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def pdf(text):
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 100]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>"
    drawing = b"BT /F 12 Tf 10 50 Td (%s) Tj ET" % text.encode()
    parts = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        page,
        b"<</Length %d>>stream\n%s\nendstream" % (len(drawing), drawing),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    objects = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(parts, 1))
    return b"%PDF-1.4\n" + objects + b"trailer\n<</Root 1 0 R>>\n%%EOF"


def docx(text):
    file, space = io.BytesIO(), "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file, "w") as archive:
        body = f'<w:document xmlns:w="{space}"><w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>'
        archive.writestr("word/document.xml", body)
    return file.getvalue()
