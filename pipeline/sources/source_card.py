"""Read papers, citations and the account of training from a source's card, as plain text."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pipeline.sources.records import Credits, Passage

MAX_BYTES = 300_000  # Only so much of a card is read. timm's largest have about 40,000.
MAX_ENTRIES = 20  # of each kind
MAX_CHARACTERS = 1_500  # of a paragraph or a point
MAX_BIBTEX = 10_000  # characters of an entry

_FACTS = {
    "dataset": "Training data",
    "pretrain dataset": "Pretraining data",
    "original": "Original",
    "activations (m)": "Activations",
}
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n.*?^---[ \t]*$", re.DOTALL | re.MULTILINE)
_ARXIV = re.compile(r"https?://(?:www\.)?(?:arxiv\.org/(?:abs|pdf)|huggingface\.co/papers)/(\d{4}\.\d{4,5})")
_TRAINING_HEADING = re.compile(r"(?i)(pre-?)?training\b(?! results)|data(sets?)?$|recipe")
_TRAINING_WORD = re.compile(r"(?i)train|recipe|fine-?tun|distill")
_DATASET_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
# Some cards lack the "@". A card's `file` field is where its author keeps the paper, which is of no use to others.
_BIBTEX_START = re.compile(r"^[ \t]*@?([A-Za-z]+[ \t]*\{\s*([^\s,{}=]+)\s*,)", re.MULTILINE)
_BIBTEX_FILE = re.compile(r"(?im)^[ \t]*(file|local-url|bdsk-file-\d+)[ \t]*=.*\n")


def read(card: Path | None, *, is_public: bool) -> Credits:
    """Return the credits in a card. One from the user's disk may hold private notes, and gives only its papers."""
    if not card:
        return Credits()
    with card.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(MAX_BYTES)
    try:
        metadata = metadata_load(card) or {}
    except ValueError, yaml.YAMLError:  # Reading the licence reports this, if it matters.
        metadata = {}
    found = parse(_FRONT_MATTER.sub("", text))
    if not is_public:
        return Credits(papers=found.papers, bibtex=found.bibtex)
    datasets = tuple(name for name in _texts(metadata.get("datasets")) if _DATASET_ID.fullmatch(name))[:MAX_ENTRIES]
    # The prose of hubship's own card is about that release, and would be wrong for the next one.
    prose = {"training": (), "design": ()} if "hubship" in _texts(metadata.get("tags")) else {}
    return found.model_copy(update={"datasets": datasets, **prose})


def parse(markdown: str) -> Credits:
    """Return the credits in the body of a card."""
    root = SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(markdown))
    facts, design, training = dict[str, str](), list[str](), list[Passage]()
    for item in (node for node in root.walk() if node.type == "list_item"):
        name, _, value = _first_line(item).partition(":")
        if name.lower() in _FACTS and (stated := value.strip() or ", ".join(_points(item)[1:])[:MAX_CHARACTERS]):
            facts.setdefault(_FACTS[name.lower()], stated)
    for heading, passage in _passages(root):
        if heading is None and passage.text.endswith("features:"):
            design += passage.points
        elif _TRAINING_WORD.search(passage.text) if heading is None else _TRAINING_HEADING.match(heading):
            training.append(passage)
    return Credits(
        papers=dict(list(_papers(root).items())[:MAX_ENTRIES]),
        bibtex=dict(list(_bibtex(root).items())[:MAX_ENTRIES]),
        facts=facts,
        design=tuple(design[:MAX_ENTRIES]),
        training=tuple(training[:MAX_ENTRIES]),
    )


def _passages(root: SyntaxTreeNode) -> Iterator[tuple[str | None, Passage]]:
    """Yield each paragraph with its list, and the heading above it. That is None for the card's opening."""
    heading, nodes = None, root.children
    for before, node, follows in zip([None, *nodes], nodes, [*nodes[1:], None], strict=False):
        if node.type == "heading":
            heading = _plain(node) if before else None
        elif node.type == "paragraph" and (text := _plain(node)):
            points = _points(follows) if follows and follows.type.endswith("_list") else []
            yield heading, Passage(text=text, points=tuple(points))
        elif node.type.endswith("_list") and before and before.type == "heading":
            yield heading, Passage(text=heading or "", points=tuple(_points(node)))


def _papers(root: SyntaxTreeNode) -> dict[str, str]:
    """Return the papers of a list as timm writes it, or else those on arXiv that its opening or citation links to."""
    papers: dict[str, str] = {}
    for item in (node for node in root.walk() if node.type == "list_item"):
        if re.match(r"(?i)papers?:", _first_line(item)):
            for point in _points(item):
                title, colon, address = re.sub(r"(?i)^papers?: *", "", point).rpartition(": http")
                if colon:
                    papers.setdefault(_canonical(f"http{address}"), title)
    if papers:
        return papers
    is_credit = True  # Further down, a link may as well lead to a dataset's or a rival's paper.
    for node in root.children:
        if node.type == "heading" and node is not root.children[0]:
            is_credit = bool(re.search(r"(?i)citation|documents|papers", _plain(node)))
        for link in (inner for inner in node.walk() if is_credit and inner.type == "link"):
            if _ARXIV.match(address := str(link.attrs["href"])):
                papers.setdefault(_canonical(address), _plain(link))
    return papers


def _canonical(address: str) -> str:
    """Return one spelling for all of a paper's addresses on arXiv. Any other address is returned as it is."""
    return f"https://arxiv.org/abs/{found[1]}" if (found := _ARXIV.match(address)) else address


def _bibtex(root: SyntaxTreeNode) -> dict[str, str]:
    """Return the entries of the card's code blocks, except any that could close a block of ours."""
    entries: dict[str, str] = {}
    for fence in (node for node in root.walk() if node.type == "fence" and node.info.strip() in ("bibtex", "bib", "")):
        starts = list(_BIBTEX_START.finditer(fence.content))
        for start, end in zip(starts, [*(later.start() for later in starts[1:]), None], strict=False):
            entry = _BIBTEX_FILE.sub("", f"@{fence.content[start.start(1) : end]}").strip()
            if "```" not in entry and len(entry) <= MAX_BIBTEX and re.search(r"(?i)\btitle\s*=", entry):
                entries.setdefault(start[2].lower(), entry)
    return entries


def _points(node: SyntaxTreeNode) -> list[str]:
    """Return the text of each item of a list, also of the nested ones."""
    texts = (_first_line(item) for item in node.walk() if item.type == "list_item")
    return list(filter(None, texts))[: 2 * MAX_ENTRIES]


def _first_line(item: SyntaxTreeNode) -> str:
    return _plain(item.children[0]) if item.children else ""


def _plain(node: SyntaxTreeNode) -> str:
    """Return a node's words on one line, without its markup, its HTML and its links' addresses."""
    kept = {"text": None, "code_inline": None, "softbreak": " ", "hardbreak": " "}
    text = " ".join("".join(kept[part.type] or part.content for part in node.walk() if part.type in kept).split())
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]} ..."


def _texts(value: Any) -> list[str]:
    """Return the texts of a metadata entry, which may be one or a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
