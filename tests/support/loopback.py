"""A Hub on 127.0.0.1 that the real huggingface_hub client can read from and commit to."""

import base64
import hashlib
import json
import re
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

from tests.support import xet

WRITE_TOKEN = "hf_canaryWrite0123456789"
READ_TOKEN = "hf_canaryRead0123456789"
TRUSTED_TOKEN = "hf_jwt_canaryTrusted0123456789"  # for `Hub.trusted` alone
ID_TOKEN = "canaryIdentity0123456789"
USER = "releaser"

LICENCES = ["apache-2.0", "mit", "bsd-3-clause", "cc-by-4.0", "cc-by-nc-4.0", "gpl-3.0", "unknown", "other"]  # of 83
_QUOTAS = {
    "creation": "repository creation (300 per day). You can retry this action in about 24 hours.",
    "commits": "repository commits (128 per hour). You can retry this action in about 1 hour.",
}

_serial = count()
_DATE = "2020-01-01T00:00:00.000Z"


def _new_sha():
    return hashlib.sha1(b"%d" % next(_serial)).hexdigest()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def blob_id(content, algorithm="sha1"):
    return hashlib.new(algorithm, b"blob %d\0" % len(content) + content).hexdigest()


def ignored(names, rules):
    """Return the names that git itself ignores by this `.gitignore`."""
    if not rules:
        return []
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
        Path(folder, ".gitignore").write_bytes(rules)
        done = subprocess.run(["git", "check-ignore", "--", *names], cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines()


def card_errors(card):
    metadata = yaml.safe_load(card.split("---")[1]) or {} if card.startswith("---") else {}
    licences, parents = (metadata.get(key) or [] for key in ("license", "base_model"))
    if not set([licences] if isinstance(licences, str) else licences) <= set(LICENCES):
        yield f'"license" must be one of [{", ".join(LICENCES)}]'
    if not re.fullmatch("[a-z0-9-.]+", metadata.get("license_name", "none")):
        yield '"license_name" fails to match the required pattern: /^[a-z0-9-.]+$/'
    if metadata.get("base_model_relation") == "merge" and (isinstance(parents, str) or len(parents) < 2):
        yield '"base_model" must contain at least 2 items'


def is_lfs(name):
    return name.endswith((".safetensors", ".parquet", ".tar", ".png"))


class RefusalError(Exception):
    def __init__(self, status, code=None, message="refused", headers=None, body=None):
        self.status, self.code, self.message, self.headers, self.body = status, code, message, headers or {}, body


class ResetError(Exception):
    """Drops the connection without an answer."""


@dataclass
class PullRequest:
    title: str
    author: str
    commits: list
    status: str = "open"
    comments: list = field(default_factory=list)  # the first is its description


def _comment(pull, index):
    data = {"edited": False, "hidden": False, "latest": {"raw": pull.comments[index]}}
    return {"id": str(index), "type": "comment", "createdAt": _DATE, "author": {"name": pull.author}, "data": data}


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    object_format: str = "sha1"  # git's
    commits: dict = field(default_factory=dict)  # of main: sha to {name: bytes}, oldest first
    proposed: dict = field(default_factory=dict)  # the same, of all pull requests
    pulls: list = field(default_factory=list)  # number 1 first
    tags: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files, sha=None):
        self.commits[sha or _new_sha()] = files
        return self.head

    def propose(self, pull, files):
        pull.commits.append(_new_sha())
        self.proposed[pull.commits[-1]] = files
        return pull.commits[-1]

    def at(self, revision):
        pulls = {f"refs/pr/{number}": pull.commits[-1] for number, pull in enumerate(self.pulls, 1)}
        sha = ({None: self.head, "main": self.head} | self.tags | pulls).get(revision, revision)
        if (files := (self.commits | self.proposed).get(sha)) is None:
            raise RefusalError(404, "RevisionNotFound")
        return sha, files


class Hub:
    def __init__(self):
        self.reset()
        self.lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        self.repos = {}  # a dataset's key starts with "datasets/"
        self.collections = {}  # by slug
        self.objects = {}
        self.xet = xet.Store()
        self.moved = {}  # a repo's old name to its new one
        self.quotas = {}  # how many more of "creation" and "commits" are allowed
        self.requests = []
        self.sent = Counter()  # bytes of each file, by name
        self.ranges = True  # whether parts of a file are served
        self.account = {"name": USER, "orgs": [{"name": "team", "roleInOrg": "write"}]}
        self.namespaces = {USER, "team"}
        self.before = lambda method, path: None  # a test's hook: may raise RefusalError or change the repos
        self.after = lambda method, path: None  # the same, once the request has taken effect
        self.trusted = None  # the repo that has a trusted publisher
        self.tokens = []  # each request's path and token
        self.serve = lambda name, content: content  # a test's hook: may damage a download

    def add(self, name, files, sha=None, **settings):
        self.repos[name] = Repo(**settings)
        self.repos[name].commit(files, sha)
        return self.repos[name]

    @property
    def writes(self):
        return [path for method, path in self.requests if method in ("POST", "PUT") and path != "/api/validate-yaml"]

    def move(self, old, new):
        self.repos[new], self.moved[old] = self.repos.pop(old), new


_REPO = r"(?P<repo>[^/]+/[^/]+)"
_API = r"/api/(?P<kind>models|datasets)/" + _REPO
_ROUTES = (
    ("GET", r"/api/whoami-v2", "whoami"),
    ("POST", r"/api/repos/create", "create"),
    ("POST", r"/api/collections", "create_collection"),
    ("GET", r"/api/collections/(?P<slug>[^/]+/[^/]+)", "collection"),
    ("POST", r"/api/collections/(?P<slug>[^/]+/[^/]+)/items", "collect"),
    ("POST", r"/api/validate-yaml", "validate"),
    ("GET", _API + r"(?:/revision/(?P<revision>.+))?", "info"),
    ("GET", _API + r"/tree/(?P<revision>[^/]+)", "tree"),
    ("GET", _API + r"/auth-check(?P<write>/write)?", "auth_check"),
    ("POST", _API + r"/preupload/(?P<revision>.+)", "preupload"),
    ("GET", _API + r"/xet-(?P<right>read|write)-token/.+", "xet_token"),
    ("POST", r"/xet/v1/xorbs/default/(?P<name>\w+)", "xet_put"),
    ("POST", r"/xet/v1/shards", "xet_shard"),
    ("GET", r"/xet/v2/reconstructions/(?P<name>\w+)", "xet_reconstruction"),
    ("GET", r"/xet/data/(?P<name>\w+)", "xet_get"),
    ("POST", _API + r"/commit/(?P<revision>.+)", "commit"),
    ("GET", _API + r"/refs", "refs"),
    ("POST", _API + r"/tag/(?P<revision>.+)", "tag"),
    ("GET", _API + r"/discussions", "discussions"),
    ("GET", _API + r"/discussions/(?P<number>\d+)", "discussion"),
    ("POST", _API + r"/discussions/(?P<number>\d+)/comment(?:/(?P<index>\d+)/edit)?", "comment"),
    ("POST", _API + r"/discussions/(?P<number>\d+)/status", "status"),
    ("GET", r"/actions/id-token", "identity"),
    ("POST", r"/oauth/token", "exchange"),
    ("POST", "/" + _REPO + r"\.git/info/lfs/objects/batch", "lfs_batch"),
    ("PUT", r"/lfs/(?P<oid>\w+)", "lfs_put"),
    ("GET|HEAD", r"/(?:(?P<kind>datasets)/)?" + _REPO + r"/resolve/(?P<revision>[^/]+)/(?P<name>.+)", "resolve"),
)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def route(self):
        self.hub = self.server.hub
        self.body = self.rfile.read(length := int(self.headers.get("Content-Length") or 0))
        if len(self.body) < length:  # the client was killed
            return None
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.extra = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"}  # for browsers
        path = unquote(urlsplit(self.path).path)
        self.query = parse_qs(urlsplit(self.path).query)
        self.hub.requests.append((self.command, path))
        self.hub.tokens.append((path, self.token))
        try:
            self.hub.before(self.command, path)
            for method, pattern, name in _ROUTES:
                if re.fullmatch(method, self.command) and (match := re.fullmatch(pattern, path)):
                    if (old := match.groupdict().get("repo")) in self.hub.moved and old not in self.hub.repos:
                        self.extra["Location"] = self.path.replace(old, self.hub.moved[old], 1)
                        return self.reply(307, b"")
                    with self.hub.lock:
                        content = getattr(self, name)(**match.groupdict())
                    self.hub.after(self.command, path)
                    return self.reply(206 if "Content-Range" in self.extra else 200, content)
            raise RefusalError(404)
        except RefusalError as refusal:
            self.extra |= {"X-Error-Code": refusal.code or "", "X-Error-Message": refusal.message} | refusal.headers
            self.reply(refusal.status, refusal.body or {"error": refusal.message})
        except ResetError:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        except ConnectionError:
            pass  # the client gave up waiting

    do_GET = do_HEAD = do_POST = do_PUT = route

    def reply(self, status, content):
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
            self.extra["Content-Type"] = "application/json"
        self.send_response(status)
        for name, value in (self.extra | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def find(self, kind, repo, content=False):
        found = self.hub.repos.get(f"datasets/{repo}" if kind == "datasets" else repo)
        signed_in = self.token in (WRITE_TOKEN, READ_TOKEN) or (self.token, repo) == (TRUSTED_TOKEN, self.hub.trusted)
        if not found or (found.private and not signed_in):
            raise RefusalError(404 if signed_in else 401, "RepoNotFound")
        if content and found.gated and not signed_in:
            raise RefusalError(401, "GatedRepo")
        return found

    def require_write(self, repo):
        if (self.token, repo) == (TRUSTED_TOKEN, self.hub.trusted):
            return
        if self.token == WRITE_TOKEN and (self.query.get("create_pr") or "refs%2Fpr" in self.path):
            return  # anyone may propose
        if self.token != WRITE_TOKEN or repo.partition("/")[0] not in self.hub.namespaces:
            raise RefusalError(403, message="no write access")

    def spend(self, quota):
        if self.hub.quotas.get(quota) == 0:
            raise RefusalError(429, message=f"You have exceeded the rate limit for {_QUOTAS[quota]}")
        if quota in self.hub.quotas:
            self.hub.quotas[quota] -= 1

    def whoami(self):
        if self.token not in (WRITE_TOKEN, READ_TOKEN):
            raise RefusalError(401, message=f"Invalid token {self.token}")
        return {"auth": {"accessToken": {"role": "write" if self.token == WRITE_TOKEN else "read"}}} | self.hub.account

    def create(self):
        request = json.loads(self.body)
        repo = f"{request['organization']}/{request['name']}"
        self.require_write(repo)
        if repo in self.hub.repos:
            raise RefusalError(409)
        self.spend("creation")
        self.hub.add(
            repo, {".gitattributes": b"*.safetensors filter=lfs\n"}, private=request["visibility"] == "private"
        )
        return {"url": f"{self.hub.url}/{repo}"}

    def create_collection(self):
        request = json.loads(self.body)
        owner, title = request["namespace"], request["title"]
        slug = f"{owner}/{re.sub('[^a-z0-9]+', '-', title.lower())}-{sha256(title.encode())[:24]}"
        self.require_write(slug)
        if slug in self.hub.collections:
            raise RefusalError(409, body={"slug": slug})
        self.hub.collections[slug] = {"title": title, "owner": owner, "private": request["private"], "models": []}
        return self.collection(slug)

    def collection(self, slug):
        if not (found := self.hub.collections.get(slug)):
            raise RefusalError(404, message="Collection not found")
        items = [{"_id": str(n), "id": repo, "type": "model", "position": n} for n, repo in enumerate(found["models"])]
        return found | {"slug": slug, "items": items, "lastUpdated": _DATE, "position": 0, "theme": "", "upvotes": 0}

    def collect(self, slug):
        self.require_write(slug)
        models, repo = self.collection(slug)["models"], json.loads(self.body)["item"]["id"]
        self.find("models", repo)
        if repo in models:
            raise RefusalError(409)
        models.append(repo)
        return self.collection(slug)

    def validate(self):
        if errors := [{"message": error} for error in card_errors(json.loads(self.body)["content"])]:
            raise RefusalError(400, message="Invalid metadata in README.md", body={"errors": errors, "warnings": []})
        return {"errors": [], "warnings": []}

    def info(self, kind, repo, revision):
        found = self.find(kind, repo)
        sha, files = found.at(revision)
        about = {"id": repo, "sha": sha, "private": found.private, "gated": found.gated and "manual"}
        return about | {"siblings": [{"rfilename": name} for name in files]}

    def tree(self, kind, repo, revision):
        return [
            {"type": "file", "path": name, "size": len(content), "oid": blob_id(content)}
            | ({"lfs": {"oid": sha256(content), "size": len(content), "pointerSize": 130}} if is_lfs(name) else {})
            for name, content in self.find(kind, repo).at(revision)[1].items()
        ]

    def auth_check(self, kind, repo, write):
        self.find(kind, repo, content=True)
        if write:
            self.require_write(repo)
        return {}

    def preupload(self, kind, repo, revision):
        self.require_write(repo)
        names = [file["path"] for file in json.loads(self.body)["files"]]
        left_out = ignored(names, self.find(kind, repo).at(revision)[1].get(".gitignore"))
        return {
            "files": [
                {"path": name, "uploadMode": "lfs" if is_lfs(name) else "regular", "shouldIgnore": name in left_out}
                for name in names
            ]
        }

    def xet_token(self, kind, repo, right):
        self.require_write(repo) if right == "write" else self.find(kind, repo, content=True)
        token, url, expiry = f"xet_{right}", f"{self.hub.url}/xet", int(time.time()) + 3600
        self.extra |= {"X-Xet-Access-Token": token, "X-Xet-Cas-Url": url, "X-Xet-Token-Expiration": expiry}
        return {"accessToken": token, "casUrl": url, "exp": expiry}

    def xet_put(self, name):
        self.hub.xet.xorbs[name] = self.body
        return {"was_inserted": True}

    def xet_shard(self):
        self.hub.objects |= {sha256(content): content for content in self.hub.xet.register(self.body)}
        return {"result": 1}

    def xet_reconstruction(self, name):
        if int(re.search(r"\d+", self.headers.get("Range", "0"))[0]) >= self.hub.xet.size(name):
            raise RefusalError(416)
        return self.hub.xet.reconstruction(name, f"{self.hub.url}/xet/data")

    def xet_get(self, name):
        return self.part_of(self.hub.xet.xorbs[name])

    def lfs_batch(self, repo):
        self.query["create_pr"] = True  # storing an object changes no repo
        self.require_write(repo)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if item["oid"] not in self.hub.objects:
                item["actions"] = {"upload": {"href": f"{self.hub.url}/lfs/{item['oid']}"}}
        return {"objects": objects}

    def lfs_put(self, oid):
        if sha256(self.body) != oid:
            raise RefusalError(400)
        self.hub.objects[oid] = self.body
        return {}

    def commit(self, kind, repo, revision):
        self.require_write(repo)
        found = self.find(kind, repo)
        parent, files = found.at(revision)
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", parent) != parent:
            raise RefusalError(412)
        self.spend("commits")
        files, url = dict(files), None
        for line in lines:
            key, value = line["key"], line["value"]
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.hub.objects[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        if self.query.get("create_pr"):
            pull = PullRequest(header["value"]["summary"], USER if self.token == WRITE_TOKEN else "[OIDC]", [])
            pull.comments.append(header["value"].get("description", ""))
            sha = found.propose(pull, files)
            found.pulls.append(pull)
            url = f"{self.hub.url}/{repo}/discussions/{len(found.pulls)}"
        elif revision.startswith("refs/pr/"):
            sha = found.propose(found.pulls[int(revision.rpartition("/")[2]) - 1], files)
        else:
            sha = found.commit(files)
        return {"commitOid": sha, "commitUrl": f"{self.hub.url}/{repo}/commit/{sha}", "pullRequestUrl": url}

    def refs(self, kind, repo):
        # As for an annotated tag, the target is not the commit.
        tags = [
            {"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": "f" * 40} for tag in self.find(kind, repo).tags
        ]
        return {"branches": [], "converts": [], "tags": tags}

    def tag(self, kind, repo, revision):
        self.require_write(repo)
        found, name = self.find(kind, repo), json.loads(self.body)["tag"]
        if name in found.tags:
            raise RefusalError(409)
        found.tags[name] = found.at(revision)[0]
        return {}

    def discussions(self, kind, repo):
        common = {"createdAt": _DATE, "isPullRequest": True, "repo": {"name": repo, "type": "model"}}
        pulls = [
            common | {"num": number, "title": pull.title, "author": {"name": pull.author}, "status": pull.status}
            for number, pull in enumerate(self.find(kind, repo).pulls, 1)
        ]
        return {"count": len(pulls), "start": 0, "discussions": pulls[::-1]}

    def discussion(self, kind, repo, number):
        pull = self.find(kind, repo).pulls[int(number) - 1]
        listed = self.discussions(kind, repo)["discussions"][-int(number)]
        events = [_comment(pull, index) for index in range(len(pull.comments))]
        return listed | {"events": events, "changes": {"base": "refs/heads/main"}, "filesWithConflicts": []}

    def comment(self, kind, repo, number, index):
        pull, request = self.find(kind, repo).pulls[int(number) - 1], json.loads(self.body)
        if index is None:
            pull.comments.append(request["comment"])
            return {"newMessage": _comment(pull, len(pull.comments) - 1)}
        pull.comments[int(index)] = request["content"]
        return {"updatedComment": _comment(pull, int(index))}

    def status(self, kind, repo, number):
        self.find(kind, repo).pulls[int(number) - 1].status = status = json.loads(self.body)["status"]
        return {"newStatus": {"id": "1", "type": "status-change", "createdAt": _DATE, "data": {"status": status}}}

    def identity(self):
        return {"value": ID_TOKEN}

    def exchange(self):
        request = json.loads(self.body)
        if (request["subject_token"], request["resource"]) != (ID_TOKEN, self.hub.trusted):
            raise RefusalError(400, message="invalid_grant")
        return {"access_token": TRUSTED_TOKEN, "expires_in": 3600}

    def resolve(self, kind, repo, revision, name):
        found = self.find(kind, repo, content=True)
        sha, files = found.at(revision)
        self.extra["X-Repo-Commit"] = sha
        if name not in files:
            raise RefusalError(404, "EntryNotFound")
        etag = sha256(files[name]) if is_lfs(name) else blob_id(files[name], found.object_format)
        self.extra["ETag"] = f'"{etag}"'
        if etag in self.hub.xet.hashes:
            route = f"{self.hub.url}/api/models/{repo}/xet-read-token/{sha}"
            self.extra |= {"X-Xet-Hash": self.hub.xet.hashes[etag], "X-Xet-Refresh-Route": route}
        content = self.hub.serve(f"{repo}/{name}", files[name])
        content = self.part_of(content) if self.hub.ranges else content
        self.hub.sent[name] += len(content) * (self.command == "GET")
        return content

    def part_of(self, content):
        if not (part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return content
        self.extra["Content-Range"] = f"bytes {part[1]}-{part[2]}/{len(content)}"
        return content[int(part[1]) : int(part[2]) + 1]
